//go:build linux

package podfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestRunDirectoryIsMadeForEveryUserWheneverItIsMissing(t *testing.T) {
	shm := t.TempDir()
	files := Files{RunDir: filepath.Join(shm, ".postlude")}
	for range 2 {
		var writers sync.WaitGroup
		for _, container := range []string{"a", "b", "c"} {
			writers.Go(func() {
				if err := files.Of(container).MarkStopping(); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		inShm, _ := os.ReadDir(shm)
		written, _ := os.ReadDir(files.RunDir)
		if info, err := os.Stat(files.RunDir); err != nil || info.Mode() != fs.ModeDir|fs.ModeSticky|fs.ModePerm || len(inShm) != 1 || len(written) != 3 {
			t.Fatalf("got %v, %v, with %v in it and %v around it", info, err, written, inShm)
		}
		if err := os.RemoveAll(files.RunDir); err != nil {
			t.Fatal(err)
		}
	}
}
