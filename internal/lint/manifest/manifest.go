// Package manifest reads Kubernetes objects from YAML and JSON as people have
// them, and remembers the line of every field.
package manifest

import (
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The limits on one file.
const (
	// MaxBytes bounds a file, and also what its aliases add to it.
	MaxBytes = 16 << 20
	// MaxDepth bounds how deeply lists and maps nest.
	MaxDepth = 200
	// maxEntries bounds lines and commas together, and with them the memory that parsing takes.
	maxEntries = 1_000_000
	// maxBroken bounds the documents that cannot be parsed.
	maxBroken = 20
)

// Object is one Kubernetes object.
type Object struct {
	// ObjectMeta has the name, namespace, labels and annotations. The namespace
	// is empty where the manifest leaves it to whoever applies it.
	metav1.ObjectMeta
	File, APIVersion, Kind string
	Root                   *Node
}

// Group is the object's API group.
func (o *Object) Group() string {
	return schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).Group
}

// String is KIND/NAME.
func (o *Object) String() string { return o.Kind + "/" + o.Name }

// Error says why some input cannot be read.
type Error struct {
	File string
	// Line is 0 where the whole file is at fault.
	Line   int
	Cause  string
	Remedy string
}

// Unrendered reports whether the cause is a template that has not been rendered.
func (e *Error) Unrendered() bool { return e.Remedy == remedyTemplate }

// Set is all that was read, and all that could not be.
type Set struct {
	Objects []*Object
	Errors  []*Error
}

// Read adds the objects of one file. A document that cannot be read is added to
// the errors and does not hide the others.
func (s *Set) Read(file string, r io.Reader) { s.read(file, r, true) }

// read fails a file that holds something, but nothing meant for Kubernetes, only if the user named it.
func (s *Set) read(file string, r io.Reader, named bool) {
	text, err := readText(r)
	if err != nil {
		s.fail(file, err)
		return
	}
	before := len(s.Objects) + len(s.Errors)
	documents, errs := parse(file, text)
	for _, err := range errs {
		s.fail(file, err)
	}
	var foreign []*Node
	for _, document := range documents {
		if !s.add(file, document, "", "") {
			foreign = append(foreign, document)
		}
	}
	if named && len(foreign) > 0 && len(s.Objects)+len(s.Errors) == before {
		s.fail(file, &Error{Line: foreign[0].line, Cause: "this is not a Kubernetes manifest: it has no kind",
			Remedy: "Name a file of objects with apiVersion and kind, or pipe in the output of helm template or kubectl kustomize."})
	}
}

func parse(file, text string) ([]*Node, []*Error) {
	if strings.Count(text, "\n")+strings.Count(text, ",") > maxEntries {
		return nil, []*Error{{Cause: fmt.Sprintf("it has more than the limit of %d lines and commas", maxEntries), Remedy: remedyLimit}}
	}
	start := strings.TrimLeft(text, " \t\n")
	namedJSON := strings.HasSuffix(strings.ToLower(file), ".json")
	if !namedJSON && !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return parseYAML(text)
	}
	documents, err := parseJSON(text)
	if err == nil {
		return documents, nil
	}
	if err.Remedy == remedyLimit {
		return documents, []*Error{err}
	}
	// YAML's flow style starts the same way.
	yamlDocuments, yamlErrs := parseYAML(text)
	if len(yamlErrs) > 0 && yamlErrs[0].Remedy != remedyTemplate && namedJSON {
		return documents, []*Error{err}
	}
	return yamlDocuments, yamlErrs
}

// add reports whether the node is meant for Kubernetes. The entries of a typed
// list, such as a PodList, take their kind and version from it.
func (s *Set) add(file string, node *Node, apiVersion, kind string) bool {
	if own := node.Get("kind").Text(); own != "" {
		apiVersion, kind = node.Get("apiVersion").Text(), own
	}
	name := node.Get("metadata", "name").Text()
	switch {
	case node.kind == kindList:
		ours := false
		for _, item := range node.items {
			ours = s.add(file, item, "", "") || ours
		}
		return ours
	case kind == "" && node.Get("metadata") != nil && (node.Get("apiVersion") != nil || node.Get("spec") != nil):
		s.fail(file, &Error{Line: node.line, Cause: "this object has no kind", Remedy: "Add its kind, or remove a stray --- above it."})
	case kind == "":
		return false
	case strings.HasSuffix(kind, "List") && node.Get("items") != nil:
		for _, item := range node.Get("items").Items() {
			s.add(file, item, apiVersion, strings.TrimSuffix(kind, "List"))
		}
	case strings.Contains(name, "{{"):
		s.fail(file, TemplateError(node.Line("metadata", "name")))
	default:
		if name == "" {
			name = node.Get("metadata", "generateName").Text()
		}
		s.Objects = append(s.Objects, &Object{File: file, APIVersion: apiVersion, Kind: kind, Root: node, ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Namespace:   node.Get("metadata", "namespace").Text(),
			Labels:      node.Get("metadata", "labels").TextMap(),
			Annotations: node.Get("metadata", "annotations").TextMap(),
		}})
	}
	return true
}

func (s *Set) fail(file string, err *Error) {
	err.File = file
	s.Errors = append(s.Errors, err)
}

const (
	remedyLimit    = "Split the input, or leave this file out."
	remedyTemplate = "Render it first, for example: helm template CHART | kubectl postlude lint -f -"
)

// TemplateError says that a line holds a template that has not been rendered.
func TemplateError(line int) *Error {
	return &Error{Line: line, Cause: "this is a template that has not been rendered: it holds {{ }}", Remedy: remedyTemplate}
}

func depthError(line int) *Error {
	return &Error{Line: line, Cause: fmt.Sprintf("lists and maps nest deeper than the limit of %d levels", MaxDepth), Remedy: remedyLimit}
}
