package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/internal/app/webhookconfig"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube/finalizer/reinstall"
	"postlude.dev/postlude/internal/pod/noticeserver"
	"postlude.dev/postlude/internal/pod/podwebhook"
	"postlude.dev/postlude/internal/policy/policywebhook"
	"postlude.dev/postlude/internal/reason/notewebhook"
)

// addServers adds the webhooks and the notice endpoint. They have a port each,
// so that a NetworkPolicy can let pods reach only the second.
func (p *parts) addServers(ctx context.Context, stopping <-chan struct{}) error {
	configurations := webhookconfig.NewReconciler(webhookconfig.Options{
		Writer: p.cached, Cached: p.cached, Live: p.live, Credentials: p.certs, Clock: p.clock, Service: p.service,
	})
	p.configurations = configurations
	webhooks, err := p.webhooks()
	if err != nil {
		return err
	}
	tokens := noticeserver.NewTokens(p.clientset.CoreV1().RESTClient(), p.cached, p.clock)
	backend := &noticeserver.Server{Cached: p.cached, Live: p.live, Pods: p.pods, Records: p.records, Resolver: p.resolver, Clock: p.clock, Stopping: stopping}
	notices := noticeserver.NewHandler(tokens, backend)
	return errors.Join(
		backend.WatchRecords(ctx, p.mgr.GetCache()),
		p.mgr.Add(everyReplica{tokens.KeepFresh}),
		p.mgr.Add(everyReplica{configurations.Run}),
		p.mgr.Add(everyReplica{func(ctx context.Context) error { return configurations.Watch(ctx, p.config, p.mgr.GetCache()) }}),
		p.mgr.AddReadyzCheck("webhooks", func(*http.Request) error { return configurations.Ready() }),
		p.addServer(ctx, "webhooks", onEveryAddress(p.ports.webhooks), webhookServer(draining(stopping, configurations.Guard(webhooks)))),
		p.addServer(ctx, "notices", onEveryAddress(p.ports.notices), newServer(draining(stopping, notices))),
	)
}

func (p *parts) webhooks() (http.Handler, error) {
	standIn := func(ctx context.Context, namespace, name string) error {
		return keep.BeforeDelete(ctx, p.cached, p.live, namespace, name)
	}
	delayer := &podwebhook.Delayer{Resolver: p.resolver, Preparations: p.preparations}
	stamper := podwebhook.Stamper{
		Writer: p.cached, Stamps: p.resolver.Stamps, Evidence: p.resolver.Evidence, Pods: p.pods, Records: p.records,
		Upgrading: p.configurations.Unsigned, Clock: p.clock,
	}
	mux := http.NewServeMux()
	for path, handler := range map[string]admission.Handler{
		webhookconfig.PathInject:        podwebhook.NewInjector(p.resolver, p.mgr.GetEventRecorder(name), p.clock, p.agentFor),
		webhookconfig.PathKeepInjected:  admission.HandlerFunc(podwebhook.KeepInjected),
		webhookconfig.PathGuardLabel:    admission.HandlerFunc(podwebhook.GuardLabel),
		webhookconfig.PathStamp:         stamper,
		webhookconfig.PathDelayDelete:   admission.HandlerFunc(delayer.HandleDelete),
		webhookconfig.PathDelayEviction: admission.HandlerFunc(delayer.HandleEviction),
		webhookconfig.PathNoteDelete:    notewebhook.Noter{Clock: p.clock, Live: p.live, Notes: p.notes, BeforeServiceCascade: standIn},
		webhookconfig.PathWarnHeld:      admission.HandlerFunc(reinstall.Check),
		webhookconfig.PathCheckPolicy:   policywebhook.Checker{Writer: p.cached, Cached: p.cached, Live: p.live, Pods: p.pods, Mapper: p.mgr.GetRESTMapper(), SystemNamespace: p.namespace},
	} {
		// With a path, this also exports controller-runtime's latency histogram.
		served, err := admission.StandaloneWebhook(&admission.Webhook{Handler: handler}, admission.StandaloneOptions{MetricsPath: path})
		if err != nil {
			return nil, fmt.Errorf("serving %s: %w", path, err)
		}
		mux.Handle("POST "+path, served)
	}
	return mux, nil
}

func (p *parts) addServer(ctx context.Context, what, address string, server *http.Server) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("listening for %s: %w", what, err)
	}
	server.ErrorLog = slog.NewLogLogger(logr.ToSlogHandler(log.Log.WithName(what)), slog.LevelDebug)
	return p.mgr.Add(&manager.Server{
		Name: what,
		// HTTP/1.1 only: it spreads requests over the replicas, and has no rapid-reset attack.
		Listener:        tls.NewListener(listener, &tls.Config{GetCertificate: p.certs.Certificate, MinVersion: tls.VersionTLS13}),
		Server:          server,
		ShutdownTimeout: new(5 * time.Second),
	})
}

func newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       2 * time.Minute, // Longer than the API server's, so that it is the one to close.
		MaxHeaderBytes:    32 << 10,
	}
}

// webhookServer waits as long for a connection's first request as for a later one.
//
// In a burst the API server opens connections that it then does not need, and keeps them for later. If we closed
// one as it sent a request, it would not try again, and would let a pod be evicted in the middle of its hooks.
func webhookServer(handler http.Handler) *http.Server {
	server := newServer(handler)
	server.ReadHeaderTimeout, server.ReadTimeout = server.IdleTimeout, server.IdleTimeout
	return server
}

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
