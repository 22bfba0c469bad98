package delivery

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/pod/delivery/fitness"
	"postlude.dev/postlude/internal/pod/inject"
)

// dryRunTimeout is short, since a pod's admission waits for it.
const dryRunTimeout = time.Second

// apiServer knows whether the API server keeps image volumes. Nothing announces a change of its feature gates, and
// only a dry run shows them. That is audited as a write, so it is made when the answer is needed, and never on a timer.
type apiServer struct {
	writer    client.Writer
	namespace string
	agent     inject.Agent
	clock     clock.PassiveClock
	onChange  func()

	mu      sync.Mutex
	last    fitness.Verdict
	askedAt time.Time
}

// verdict asks again if the last answer is older than maxAge. If that fails, the last answer stands.
func (a *apiServer) verdict(ctx context.Context, maxAge time.Duration) fitness.Verdict {
	a.mu.Lock()
	defer a.mu.Unlock()
	answered := a.last.Outcome == fitness.Works || a.last.Outcome == fitness.Fails
	if !answered {
		maxAge = min(maxAge, freshForAdmission)
	}
	if !a.askedAt.IsZero() && a.clock.Since(a.askedAt) < maxAge {
		return a.last
	}
	next := a.ask(ctx)
	a.askedAt = a.clock.Now()
	if next.Outcome != a.last.Outcome && (!answered || next.Outcome != fitness.Stalled) {
		a.last = next
		a.onChange()
	}
	return a.last
}

// ask uses a PodTemplate, which loses the same fields as a pod, and meets neither quotas nor other injectors.
func (a *apiServer) ask(ctx context.Context) fitness.Verdict {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dryRunTimeout)
	defer cancel()
	agent := a.agent
	agent.Delivery = inject.Mounted
	template := &corev1.PodTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, GenerateName: "image-volume-"},
		Template:   corev1.PodTemplateSpec{Spec: inject.Trial(agent)},
	}
	switch err := a.writer.Create(ctx, template, client.DryRunAll); {
	case isRefusal(err):
		return fitness.Verdict{Outcome: fitness.Fails, Why: "The API server refuses an image volume: " + err.Error()}
	case err != nil:
		return fitness.Verdict{Outcome: fitness.Stalled, Why: "The API server has not said whether it keeps image volumes: " + err.Error()}
	case !slices.ContainsFunc(template.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Image != nil }):
		return fitness.Verdict{Outcome: fitness.Fails, Why: "The API server drops image volumes: its feature gate ImageVolume is off, or it is too old to have one"}
	}
	return fitness.Verdict{Outcome: fitness.Works}
}

// isRefusal reports whether the same request would fail again.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}
