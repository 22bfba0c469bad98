//go:build linux

package podfs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func FuzzParseMapReadsWhatTheKubeletWrites(f *testing.F) {
	f.Add("a=\"b\"\nc=\"d\" \\ 行\xff")
	f.Fuzz(func(t *testing.T, value string) {
		got := ParseMap(fmt.Sprintf("example.com/a=%q\nnonsense\nb=%q", value, "="))
		if want := map[string]string{"example.com/a": value, "b": "="}; !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAContainerIsAliveUntilItsLastAnnouncementEnds(t *testing.T) {
	files := Files{RunDir: t.TempDir(), Container: "app"}
	var locks []*os.File
	for range 2 {
		lock, err := files.Announce()
		if err != nil {
			t.Fatal(err)
		}
		locks = append(locks, lock)
	}
	for _, lock := range locks {
		if !files.IsAlive() || files.Of("other").IsAlive() {
			t.Error("want app alive, and no other container")
		}
		lock.Close()
	}
	if files.IsAlive() {
		t.Error("app is alive with no lock held")
	}
}

func TestALinkInTheSharedDirectoryIsNotWrittenThrough(t *testing.T) {
	files, target := Files{RunDir: t.TempDir(), Container: "app"}, filepath.Join(t.TempDir(), "target")
	for _, kind := range []Kind{Notice, StepsLock} {
		if err := os.Symlink(target, files.Path(kind)); err != nil {
			t.Fatal(err)
		}
	}
	if err := Save(files, Notice, "text"); err != nil {
		t.Error(err)
	}
	if _, err := files.AwaitLock(t.Context(), StepsLock); err == nil {
		t.Error("locked a link")
	}
	if _, err := os.Stat(target); err == nil {
		t.Error("the link's target was created")
	}
}
