// Package delivery finds out how each node can give a pod the agent, chooses for new pods,
// and has those replaced for which a later node made the choice wrong. Package fitness has the rules.
package delivery

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/pod/tracker"
)

// Options configures the delivery.
type Options struct {
	Mode v1alpha1.AgentDelivery
	// Agent is for trial pods, so its pull secrets are those of the system namespace.
	Agent inject.Agent
	// Owner is Postlude's Service. Trials and their verdicts are in its namespace, and go with it.
	Owner    *corev1.Service
	Pods     *tracker.Pods
	EventsOf func(context.Context, *corev1.Pod) ([]corev1.Event, error)
	Recorder events.EventRecorder
	Clock    clock.PassiveClock
}

// Setup returns the chooser, which every replica uses, and adds the leader's controllers to the manager.
func Setup(ctx context.Context, mgr manager.Manager, o Options) (*Chooser, error) {
	system, err := trialCache(mgr, o.Owner.Namespace)
	if err != nil {
		return nil, fmt.Errorf("making the cache of trials: %w", err)
	}
	c := &Chooser{
		mode: o.Mode, cached: mgr.GetClient(), store: store{client: system.GetClient(), owner: o.Owner},
		changed: make(chan struct{}, 1), statusChanged: make(chan event.GenericEvent, 1),
	}
	apiServerChanged := make(chan event.GenericEvent, 1)
	c.apiServer = &apiServer{writer: mgr.GetClient(), namespace: o.Owner.Namespace, agent: o.Agent, clock: o.Clock, onChange: func() {
		c.invalidate()
		signal(apiServerChanged, anyChange())
	}}
	return c, errors.Join(
		mgr.Add(system),
		c.watch(ctx, mgr.GetCache(), system.GetCache()),
		mgr.Add(periodic.Loop{Sync: c.announceStatus, Wake: c.changed, RetryAfter: time.Second, Failure: "Could not work out the agent's delivery"}),
		(&trier{Options: o, chooser: c}).setup(mgr, system.GetCache(), apiServerChanged),
		(&replacer{Options: o, chooser: c, writer: mgr.GetClient(), live: mgr.GetAPIReader()}).setup(mgr),
	)
}

// trialCache holds the trial pods and the verdicts. The manager's own cache selects pods by another label.
func trialCache(mgr manager.Manager, namespace string) (cluster.Cluster, error) {
	ours, err := labels.Parse(labelTrial)
	if err != nil {
		return nil, err
	}
	return cluster.New(mgr.GetConfig(), func(o *cluster.Options) {
		o.HTTPClient = mgr.GetHTTPClient()
		o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mgr.GetRESTMapper(), nil }
		o.Cache = cache.Options{
			DefaultNamespaces: map[string]cache.Config{namespace: {}}, DefaultLabelSelector: ours, DefaultTransform: cache.TransformStripManagedFields(),
		}
	})
}

// signal leaves a value in a channel of one, unless one is waiting there.
func signal[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}

// anyChange is an event for a handler that does not look at its object.
func anyChange() event.GenericEvent { return event.GenericEvent{Object: &corev1.Node{}} }
