package images

import (
	"archive/tar"
	"bytes"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func layer(t *testing.T, headers ...tar.Header) v1.Layer {
	var data bytes.Buffer
	files := tar.NewWriter(&data)
	for _, header := range headers {
		if err := files.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
	}
	if err := files.Close(); err != nil {
		t.Fatal(err)
	}
	return static.NewLayer(data.Bytes(), types.DockerUncompressedLayer)
}

func TestCatalogSeesTheImageAsAContainerWould(t *testing.T) {
	link := func(from, to string) tar.Header {
		return tar.Header{Name: from, Typeflag: tar.TypeSymlink, Linkname: to}
	}
	image, err := mutate.AppendLayers(empty.Image,
		layer(t, link("bin", "usr/bin"), link("usr/bin/sh", "/bin/dash"), link("usr/bin/loop", "loop"),
			tar.Header{Name: "usr/bin/dash", Mode: 0o755}, tar.Header{Name: "usr/bin/sleep", Mode: 0o755}, tar.Header{Name: "usr/bin/notes", Mode: 0o644}),
		layer(t, tar.Header{Name: "usr/bin/.wh.sleep"}))
	if err != nil {
		t.Fatal(err)
	}
	archive, catalog := filepath.Join(t.TempDir(), "app.tar"), Catalog{}
	if err := tarball.WriteToFile(archive, name.MustParseReference("app:1"), image); err != nil {
		t.Fatal(err)
	}
	if err := catalog.Add(archive); err != nil {
		t.Fatal(err)
	}
	for program, want := range map[string]bool{"sh": true, "/bin/sh": true, "sleep": false, "notes": false, "loop": false} {
		if has, known := catalog.Has("docker.io/library/app:1", program); has != want || !known {
			t.Errorf("%s: has %t, known %t", program, has, known)
		}
	}
	if _, known := catalog.Has("app:2", "sh"); known {
		t.Error("another tag is taken to be known")
	}
	if err := catalog.Add("images.go"); err == nil {
		t.Error("a file that is no archive was accepted")
	}
}
