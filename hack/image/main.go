// Command image packs Postlude's programs into an image archive, with no Docker and no base image.
// The same programs always give the same bytes.
//
//	image -name REFERENCE -o FILE ARCH=DIRECTORY
//
// The archive is one that "docker load" and "ctr images import" accept.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// programs get a layer each, so that a node unpacks only the one that changed.
var programs = []string{"postlude-agent", "postlude"}

func main() {
	reference := flag.String("name", "", "the image's name and tag")
	version := flag.String("version", "dev", "the version in the image's labels")
	output := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := run(*reference, *version, *output, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(reference, version, output string, args []string) error {
	if output == "" || len(args) != 1 || !strings.Contains(args[0], "=") {
		return errors.New("usage: image -name REFERENCE -o FILE ARCH=DIRECTORY")
	}
	tag, err := name.NewTag(reference)
	if err != nil {
		return fmt.Errorf("reading -name: %w", err)
	}
	arch, dir, _ := strings.Cut(args[0], "=")
	image, err := assemble(arch, dir, version)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(output, tag, image)
}

// assemble makes the image for one architecture from the programs in dir.
func assemble(arch, dir, version string) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		Architecture: arch,
		OS:           "linux",
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       "65532:65532",
			Entrypoint: []string{"/postlude"},
			Labels: map[string]string{
				"org.opencontainers.image.title":   "postlude",
				"org.opencontainers.image.version": version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, program := range programs {
		layer, err := layerOf(filepath.Join(dir, program))
		if err != nil {
			return nil, fmt.Errorf("packing %s: %w", program, err)
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, fmt.Errorf("adding %s: %w", program, err)
		}
	}
	return image, nil
}

// layerOf holds one program at the root. It is not compressed: that would take longer than loading it does.
func layerOf(path string) (v1.Layer, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	if err := archive.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: 0o755, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	if _, err := archive.Write(content); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return static.NewLayer(packed.Bytes(), types.DockerUncompressedLayer), nil
}
