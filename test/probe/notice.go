package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
)

// told is the notice by the two routes that reach a process.
type told struct {
	Env  map[string]string `json:"env"`
	File json.RawMessage   `json:"file,omitempty"`
}

// tell posts the notice to url, or prints it if url is empty.
func tell(url string) error {
	seen := told{Env: map[string]string{}}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "KUBE_DELETE_") {
			seen.Env[name] = value
		}
	}
	if path := seen.Env["KUBE_DELETE_FILE"]; path != "" {
		var err error
		if seen.File, err = os.ReadFile(path); err != nil {
			return fmt.Errorf("reading the notice: %w", err)
		}
	}
	body, err := json.Marshal(seen)
	if err != nil {
		return fmt.Errorf("encoding the notice: %w", err)
	}
	if url == "" {
		_, err = fmt.Printf("%s\n", body)
		return err
	}
	return call(http.MethodPost, url, bytes.NewReader(body))
}
