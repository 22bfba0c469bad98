package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"postlude.dev/postlude/internal/app/certs"
	"postlude.dev/postlude/internal/app/webhookconfig"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/delivery"
	"postlude.dev/postlude/internal/pod/podwebhook"
	"postlude.dev/postlude/internal/pod/resolver"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason/deletenote"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/version"
)

// ports are those of the controller's pod.
type ports struct{ webhooks, notices, metrics, health uint16 }

func onEveryAddress(port uint16) string { return fmt.Sprintf(":%d", port) }

// parts is what the servers and the controllers share.
type parts struct {
	*options
	mgr manager.Manager
	// cached reads from the cache, and live from the API server.
	cached client.Client
	live   client.Reader
	// clientset is for what those cannot do: logs, discovery, raw requests and watches of our own.
	clientset    kubernetes.Interface
	clock        clock.Clock
	certs        *certs.Rotator
	pods         *tracker.Pods
	records      *store.Store
	notes        deletenote.Store
	resolver     resolver.Resolver
	preparations resolver.Preparations
	service      *corev1.Service
	delivery     *delivery.Chooser
	// configurations is set by addServers.
	configurations *webhookconfig.Reconciler
}

// everyReplica is a runnable that does not wait for leadership.
type everyReplica struct{ manager.RunnableFunc }

func (everyReplica) NeedLeaderElection() bool { return false }

// serve runs until shortly after stop ends.
func serve(stop context.Context, o *options) error {
	// Requests keep arriving until the API server and kube-proxy have seen that this pod is terminating.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	context.AfterFunc(stop, func() { time.AfterFunc(o.shutdownDelay, cancel) })

	p, err := newParts(o)
	if err != nil {
		return err
	}
	informers, err := podInformers(p.clientset.CoreV1().Pods(corev1.NamespaceAll))
	if err != nil {
		return fmt.Errorf("watching pods: %w", err)
	}
	ready := func(*http.Request) error { return errors.Join(stop.Err(), p.certs.Ready(), p.pods.Synced()) }
	err = errors.Join(
		watchAll(ctx, p.mgr.GetCache()),
		p.pods.WatchRecords(ctx, p.mgr.GetCache()),
		podwebhook.IndexRecords(ctx, p.mgr.GetFieldIndexer()),
		resolver.IndexPreparations(ctx, p.mgr.GetFieldIndexer()),
		p.mgr.Add(everyReplica{p.certs.Run}),
		p.mgr.Add(everyReplica{func(ctx context.Context) error { return p.pods.Run(ctx, informers...) }}),
		p.mgr.AddHealthzCheck("ping", healthz.Ping),
		p.mgr.AddReadyzCheck("serving", ready),
	)
	if err != nil {
		return err
	}
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: p.namespace, Name: name}, p.service); err != nil {
		return fmt.Errorf("reading Postlude's own Service: %w", err)
	}
	if err := p.addDelivery(ctx); err != nil {
		return fmt.Errorf("setting up the agent's delivery: %w", err)
	}
	if err := p.addServers(ctx, stop.Done()); err != nil {
		return err
	}
	if err := p.addControllers(ctx); err != nil {
		return fmt.Errorf("setting up the controllers: %w", err)
	}
	log.Log.Info("Starting", "version", version.Version)
	return p.mgr.Start(ctx)
}

func newParts(o *options) (*parts, error) {
	caching, err := cacheOptions(o.namespace)
	if err != nil {
		return nil, err
	}
	o.config.Wrap(kubeclient.ConfirmDenials(o.namespace))
	mgr, err := manager.New(o.config, manager.Options{
		Cache:                         caching,
		Metrics:                       metricsserver.Options{BindAddress: onEveryAddress(o.ports.metrics)},
		HealthProbeBindAddress:        onEveryAddress(o.ports.health),
		PprofBindAddress:              o.pprofAddress,
		LeaderElection:                true,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
		GracefulShutdownTimeout:       new(15 * time.Second),
	})
	if err != nil {
		return nil, fmt.Errorf("connecting to the cluster: %w", err)
	}
	clientset, err := kubernetes.NewForConfigAndClient(o.config, mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a clientset: %w", err)
	}
	cached, live, realClock := mgr.GetClient(), mgr.GetAPIReader(), clock.RealClock{}
	p := &parts{
		options:   o,
		mgr:       mgr,
		cached:    cached,
		live:      live,
		clientset: clientset,
		service:   &corev1.Service{},
		clock:     realClock,
		pods:      tracker.New(o.namespace, realClock),
		records:   store.New(cached, live, o.namespace, store.Publisher{Events: mgr.GetEventRecorder(name)}, realClock),
		notes:     deletenote.Store{Writer: cached, Live: live, SystemNamespace: o.namespace},
		certs: &certs.Rotator{
			Writer: cached, Live: live, Clock: realClock,
			Secret:     client.ObjectKey{Namespace: o.namespace, Name: name + "-certs"},
			ServerName: name + "." + o.namespace + ".svc",
		},
	}
	p.preparations = resolver.Preparations{Client: cached, Records: p.records, Pods: p.pods}
	p.resolver = resolver.Resolver{
		Clock:     realClock,
		Pods:      p.pods,
		Secret:    p.certs.SigningKey,
		Evidence:  evidence.Gatherer{Clock: realClock, Live: live, Cached: cached, Notes: p.notes, Siblings: p.pods.Siblings},
		Revisions: revision.Store{Client: cached, SystemNamespace: o.namespace},
		Stamps:    stampstore.Store{Writer: cached, Cached: cached, Live: live, SystemNamespace: o.namespace},
	}
	return p, nil
}
