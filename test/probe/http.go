package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

var client = &http.Client{Timeout: 30 * time.Second}

func call(method, url string, body io.Reader) error {
	request, err := http.NewRequest(method, url, body)
	if err != nil {
		return err
	}
	return send(request)
}

// send prints the response's body, and fails unless its status is 2xx.
func send(request *http.Request) error {
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(os.Stdout, response.Body); err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", response.Request.URL, response.Status)
	}
	return nil
}

// serve answers until ctx ends, and then drops whatever is in flight.
func serve(ctx context.Context, address string, handler http.Handler) error {
	failed := make(chan error, 1)
	go func() { failed <- http.ListenAndServe(address, handler) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

type echo struct{}

func (echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	headers := map[string]string{}
	for name := range r.Header {
		if strings.HasPrefix(name, "Kube-Delete-") || strings.HasPrefix(name, "X-") {
			headers[name] = r.Header.Get(name)
		}
	}
	log.Printf("%s %s %q", r.Method, r.URL, headers)
	if delay, err := time.ParseDuration(r.FormValue("delay")); err == nil {
		time.Sleep(delay)
	}
	if status, err := strconv.Atoi(r.FormValue("status")); err == nil {
		w.WriteHeader(status)
	}
	if err := json.NewEncoder(w).Encode(headers); err != nil {
		log.Printf("answering: %v", err)
	}
}
