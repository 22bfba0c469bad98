package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func pack(t *testing.T, modified time.Time) string {
	t.Helper()
	dir := t.TempDir()
	for _, program := range programs {
		path := filepath.Join(dir, program)
		if err := os.WriteFile(path, []byte(program), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(path, modified, modified); err != nil {
			t.Fatal(err)
		}
	}
	archive := filepath.Join(dir, "image.tar")
	if err := run("postlude.local/postlude:dev", "dev", archive, []string{"arm64=" + dir}); err != nil {
		t.Fatal(err)
	}
	return archive
}

func TestTheSameProgramsGiveTheSameBytes(t *testing.T) {
	first, firstErr := os.ReadFile(pack(t, time.Now()))
	second, secondErr := os.ReadFile(pack(t, time.Now().Add(-time.Hour)))
	if firstErr != nil || secondErr != nil || !bytes.Equal(first, second) {
		t.Errorf("the archives differ (%v, %v)", firstErr, secondErr)
	}
}

func TestTheImageRunsTheControllerWithoutRoot(t *testing.T) {
	image, err := tarball.ImageFromPath(pack(t, time.Now()), nil)
	if err != nil {
		t.Fatal(err)
	}
	file, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	if file.Architecture != "arm64" || file.Config.User != "65532:65532" || !slices.Equal(file.Config.Entrypoint, []string{"/postlude"}) {
		t.Errorf("the image is for %s, with %+v", file.Architecture, file.Config)
	}
}
