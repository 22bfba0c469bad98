// Package images reads which programs an image has from an archive of it, so
// that the linter needs no registry.
package images

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxLinks is how many symbolic links Linux follows in one path.
	maxLinks = 40
)

// Catalog holds the contents of images by their full names.
type Catalog map[string]contents

type contents struct {
	searchPath  []string
	executables map[string]bool
	links       map[string]string
}

// Add reads every tagged image of an archive as `docker save` writes it.
func (c Catalog) Add(archive string) error {
	open := func() (io.ReadCloser, error) { return os.Open(archive) }
	descriptors, err := tarball.LoadManifest(open)
	if err != nil {
		return fmt.Errorf("reading image archive %s, which must be as docker save writes it: %w", archive, err)
	}
	var tags []string
	for _, descriptor := range descriptors {
		tags = append(tags, descriptor.RepoTags...)
	}
	if len(tags) == 0 {
		return fmt.Errorf("image archive %s has no tagged image; save the image by its name, not by its id", archive)
	}
	for _, text := range tags {
		tag, err := name.NewTag(text)
		if err == nil {
			c[tag.Name()], err = read(open, tag)
		}
		if err != nil {
			return fmt.Errorf("reading %s from image archive %s: %w", text, archive, err)
		}
	}
	return nil
}

func read(open tarball.Opener, tag name.Tag) (contents, error) {
	image, err := tarball.Image(open, &tag)
	if err != nil {
		return contents{}, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return contents{}, err
	}
	found := contents{searchPath: strings.Split(defaultPath, ":"), executables: map[string]bool{}, links: map[string]string{}}
	for _, variable := range config.Config.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			found.searchPath = strings.Split(value, ":")
		}
	}
	flattened := mutate.Extract(image)
	defer flattened.Close()
	for files := tar.NewReader(flattened); ; {
		switch header, err := files.Next(); {
		case errors.Is(err, io.EOF):
			// A layer that cannot be read shows only after the end of the listing.
			_, err = io.Copy(io.Discard, flattened)
			return found, err
		case err != nil:
			return contents{}, err
		case header.Typeflag == tar.TypeSymlink:
			found.links[path.Join("/", header.Name)] = header.Linkname
		case header.Typeflag != tar.TypeDir && header.Mode&0o111 != 0:
			found.executables[path.Join("/", header.Name)] = true
		}
	}
}

// Has reports whether the image has the program, and whether the image is in the catalog.
func (c Catalog) Has(image, program string) (has, known bool) {
	tag, err := name.NewTag(image)
	found, known := c[tag.Name()]
	if err != nil || !known {
		return false, false
	}
	if path.IsAbs(program) {
		return found.executables[found.resolve(program)], true
	}
	return slices.ContainsFunc(found.searchPath, func(dir string) bool { return found.executables[found.resolve(path.Join(dir, program))] }), true
}

// resolve follows symbolic links, such as /bin to /usr/bin.
func (c contents) resolve(file string) string {
	done, left := "/", strings.Split(file, "/")
	for followed := 0; len(left) > 0 && followed <= maxLinks; {
		next := path.Join(done, left[0])
		left = left[1:]
		target, isLink := c.links[next]
		if !isLink {
			done = next
			continue
		}
		if path.IsAbs(target) {
			done = "/"
		}
		left, followed = append(strings.Split(target, "/"), left...), followed+1
	}
	return done
}
