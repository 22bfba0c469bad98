package notice_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"postlude.dev/postlude/notice"
)

// A SIGTERM handler reads the notice, and leaves the cluster only on a scale-down.
func ExampleRead() {
	defer givenFile(`{"reason":"ScaleDown","intention":"NoRestart","name":"db-2","deadline":"2030-01-01T00:00:00Z"}`)()

	n, err := notice.Read()
	if errors.Is(err, notice.ErrNotStopping) {
		fmt.Println("stopping without a notice")
		return
	}
	if err != nil {
		log.Print(err)
		return
	}
	ctx, cancel := context.WithDeadline(context.Background(), n.Deadline)
	defer cancel()
	if n.Reason == notice.ReasonScaleDown {
		leaveRing(ctx, n.Name)
	}
	// Output: db-2 leaves the ring
}

// The handler of an http step reads the notice from the request.
func ExampleFromRequest() {
	quit := func(w http.ResponseWriter, r *http.Request) {
		n, err := notice.FromRequest(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fmt.Printf("%s, then %s: %q\n", n.Reason, n.Intention, n.Message)
	}

	request := httptest.NewRequest(http.MethodPost, "/quit", nil)
	request.Header = notice.Notice{
		Reason: notice.ReasonEviction, Intention: notice.IntentionRestartElsewhere, Message: "kernel\nupgrade",
	}.Header()
	quit(httptest.NewRecorder(), request)
	// Output: Eviction, then RestartElsewhere: "kernel\nupgrade"
}

// A program that is also run by hand tells the two cases apart.
func ExampleFromEnv() {
	if _, err := notice.FromEnv(); errors.Is(err, notice.ErrNotStopping) {
		fmt.Println("not run as a step or a hook")
	}
	// Output: not run as a step or a hook
}

func leaveRing(_ context.Context, member string) { fmt.Println(member, "leaves the ring") }

// givenFile does what Postlude does before it signals a container.
func givenFile(content string) (undo func()) {
	dir, err := os.MkdirTemp("", "notice")
	path := filepath.Join(dir, "notice.json")
	if err := errors.Join(err, os.WriteFile(path, []byte(content), 0o644), os.Setenv(notice.EnvFile, path)); err != nil {
		panic(err)
	}
	return func() {
		os.Unsetenv(notice.EnvFile)
		os.RemoveAll(dir)
	}
}
