// Command crane is go-containerregistry's own command line, as the only file in
// the test image of that name. Tests push images with it, and serve a registry.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/google/go-containerregistry/cmd/crane/cmd"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if cmd.Root.ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
