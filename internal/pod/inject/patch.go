package inject

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
)

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string          `json:"op"`
	From  string          `json:"from,omitempty"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// patch records operations while the functions below make the same change to
// a typed copy. Each touches only what it names, so that fields newer than our
// types survive, and none is recorded where nothing changes.
type patch struct {
	operations []Operation
	err        error
}

func put[T any](p *patch, op, path string, value T) {
	data, err := json.Marshal(value)
	p.err = errors.Join(p.err, err)
	p.operations = append(p.operations, Operation{Op: op, Path: path, Value: data})
}

func (p *patch) remove(path string) {
	p.operations = append(p.operations, Operation{Op: "remove", Path: path})
}

func index(path string, i int) string { return path + "/" + strconv.Itoa(i) }

// set gives an object's field a value.
func set[T any](p *patch, path string, field *T, value T) {
	if !equality.Semantic.DeepEqual(*field, value) {
		put(p, "add", path, value)
		*field = value
	}
}

func insert[T any](p *patch, path string, list *[]T, at int, value T) {
	if len(*list) == 0 {
		put(p, "add", path, []T{value})
	} else {
		put(p, "add", index(path, at), value)
	}
	*list = slices.Insert(*list, at, value)
}

// ensure appends the value unless the list has an entry that is the same one.
func ensure[T any](p *patch, path string, list *[]T, value T, same func(T) bool) {
	if !slices.ContainsFunc(*list, same) {
		insert(p, path, list, len(*list), value)
	}
}

func removeAll[T any](p *patch, path string, list *[]T, unwanted func(T) bool) {
	for i := len(*list) - 1; i >= 0; i-- {
		if unwanted((*list)[i]) {
			p.remove(index(path, i))
			*list = slices.Delete(*list, i, i+1)
		}
	}
}

func move[T any](p *patch, path string, list *[]T, from, to int) {
	if from != to {
		p.operations = append(p.operations, Operation{Op: "move", From: index(path, from), Path: index(path, to)})
		value := (*list)[from]
		*list = slices.Insert(slices.Delete(*list, from, from+1), to, value)
	}
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// setKey gives a label or an annotation a value, or removes it for "".
func setKey(p *patch, path string, entries *map[string]string, key, value string) {
	switch keyPath := path + "/" + pointerEscaper.Replace(key); {
	case (*entries)[key] == value:
	case value == "":
		p.remove(keyPath)
		delete(*entries, key)
	case len(*entries) == 0:
		set(p, path, entries, map[string]string{key: value})
	default:
		put(p, "add", keyPath, value)
		(*entries)[key] = value
	}
}
