package delivery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/pod/delivery/fitness"
	"postlude.dev/postlude/internal/pod/inject"
)

// How old the API server's answer may be.
const (
	// freshForAdmission is less than the restart that changes a feature gate takes.
	freshForAdmission = 5 * time.Second
	freshForStatus    = time.Minute
	anyAge            = time.Duration(1<<63 - 1)
)

// Chooser answers from the caches of nodes and verdicts.
type Chooser struct {
	mode      v1alpha1.AgentDelivery
	cached    client.Reader
	store     store
	apiServer *apiServer

	// nodes is worked out again on its first use after a change.
	mu      sync.Mutex
	nodes   []fitness.Node
	current atomic.Bool

	changed       chan struct{}
	statusChanged chan event.GenericEvent
	announced     v1alpha1.AgentStatus
}

// Choose returns the delivery for a new pod.
func (c *Chooser) Choose(ctx context.Context, pod *corev1.Pod) inject.Delivery {
	return c.cluster(ctx, freshForAdmission).Choose(pod)
}

// Status says which delivery is in use, and why.
func (c *Chooser) Status(ctx context.Context) v1alpha1.AgentStatus {
	return c.cluster(ctx, freshForStatus).Status()
}

// StatusChanges calls the handler, with an empty object, whenever [Chooser.Status] has changed. It serves one controller.
func (c *Chooser) StatusChanges(h handler.EventHandler) source.Source {
	return source.Channel(c.statusChanged, h)
}

func (c *Chooser) announceStatus(ctx context.Context) error {
	cluster := c.cluster(ctx, anyAge)
	if status := cluster.Status(); status != c.announced {
		log.FromContext(ctx).Info("The agent's delivery has changed", "delivery", status.Delivery, "why", status.Message)
		c.announced = status
		signal(c.statusChanged, anyChange())
	}
	if cluster.APIServer.Outcome == fitness.Stalled {
		return periodic.ErrNotYet
	}
	return nil
}

// rules returns the cluster without its nodes.
func (c *Chooser) rules(ctx context.Context, maxAge time.Duration) fitness.Cluster {
	if c.mode == v1alpha1.DeliveryInitContainer {
		return fitness.Cluster{Mode: c.mode}
	}
	return fitness.Cluster{Mode: c.mode, APIServer: c.apiServer.verdict(ctx, maxAge)}
}

// cluster has no nodes if they cannot be read, which chooses the init container.
func (c *Chooser) cluster(ctx context.Context, maxAge time.Duration) fitness.Cluster {
	cluster := c.rules(ctx, maxAge)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.current.Swap(true) {
		var err error
		if c.nodes, err = c.assessAll(ctx); err != nil {
			log.FromContext(ctx).Error(err, "Could not read which nodes can mount the agent")
			c.current.Store(false)
		}
	}
	cluster.Nodes = c.nodes
	return cluster
}

func (c *Chooser) assessAll(ctx context.Context) (nodes []fitness.Node, err error) {
	var list corev1.NodeList
	if err := c.cached.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	for i := range list.Items {
		if node := &list.Items[i]; fitness.IsLinux(node) {
			stored, err := c.store.load(ctx, node.Name)
			if err != nil {
				return nil, err
			}
			nodes = append(nodes, fitness.Assess(node, stored))
		}
	}
	return nodes, nil
}

// assess returns what is known of one node, or nil if it does not exist.
func (c *Chooser) assess(ctx context.Context, name string) (*fitness.Node, error) {
	node, err := kubeclient.Find[corev1.Node](ctx, c.cached, "", name)
	if node == nil {
		return nil, err
	}
	stored, err := c.store.load(ctx, name)
	return new(fitness.Assess(node, stored)), err
}

func (c *Chooser) invalidate() {
	c.current.Store(false)
	signal(c.changed, struct{}{})
}

func (c *Chooser) watch(ctx context.Context, nodes, verdicts cache.Informers) error {
	nodeInformer, nodesErr := nodes.GetInformer(ctx, &corev1.Node{})
	verdictInformer, verdictsErr := verdicts.GetInformer(ctx, &corev1.ConfigMap{})
	if err := errors.Join(nodesErr, verdictsErr); err != nil {
		return fmt.Errorf("watching nodes and their verdicts: %w", err)
	}
	changes := toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { c.invalidate() },
		DeleteFunc: func(any) { c.invalidate() },
		UpdateFunc: func(before, after any) {
			if node, ok := before.(*corev1.Node); !ok || !isHeartbeat(node, after.(*corev1.Node)) {
				c.invalidate()
			}
		},
	}
	_, nodesErr = nodeInformer.AddEventHandler(changes)
	_, verdictsErr = verdictInformer.AddEventHandler(changes)
	return errors.Join(nodesErr, verdictsErr)
}

// isHeartbeat reports whether an update of a node changes nothing that its fitness depends on.
func isHeartbeat(before, after *corev1.Node) bool {
	return fitness.SetupOf(before) == fitness.SetupOf(after) && kube.ReadyCondition(before).Status == kube.ReadyCondition(after).Status &&
		maps.Equal(before.Labels, after.Labels) && equality.Semantic.DeepEqual(before.Spec, after.Spec)
}
