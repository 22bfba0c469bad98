// Command postlude is the controller: the admission webhooks, the notice
// endpoint and the reconcilers. `postlude uninstall` removes all of its finalizers.
package main

import (
	"fmt"
	"os"

	"postlude.dev/postlude/internal/app"
)

func main() {
	if err := app.Command().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "postlude:", err)
		os.Exit(1)
	}
}
