package app

import "net/http"

// draining asks each client to close its connection after the reply, once stopping is closed.
//
// The API server keeps its connections to a pod that has left the Service. If we closed one as it sent a request,
// it would not try again, and would admit the pod without its policy. [http.Server.SetKeepAlivesEnabled] closes idle
// connections, and so has the same race.
func draining(stopping <-chan struct{}, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-stopping:
			w.Header().Set("Connection", "close")
		default:
		}
		next.ServeHTTP(w, r)
	})
}
