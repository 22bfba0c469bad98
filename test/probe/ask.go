package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"

	"postlude.dev/postlude/internal/wire/plan"
)

const noticeServer = "postlude.postlude-system.svc"

// ask posts the body to one of the controller's URLs, trusting only the CA that was put into this pod.
// For each answer it prints a line: the status, the serial number of the server's certificate, and the body.
//
// Spaces before the body bring it up to size, which may be more than an argument can hold. Standard input would
// not do: its end does not always arrive through `kubectl exec`.
func ask(url, token, times, body, size string) error {
	count, err := strconv.Atoi(times)
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(path.Join(plan.PodDir, plan.FileCA))
	if err != nil {
		return err
	}
	width, err := strconv.Atoi(size)
	if err != nil {
		return err
	}
	body = strings.Repeat(" ", max(0, width-len(body))) + body
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: noticeServer}}
	for range count {
		if err := askOnce(url, token, body); err != nil {
			return err
		}
	}
	return nil
}

func askOnce(url, token, body string) error {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	fmt.Println(response.StatusCode, response.TLS.PeerCertificates[0].SerialNumber, strings.TrimSpace(string(answer)))
	return err
}
