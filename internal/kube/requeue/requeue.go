// Package requeue says when a controller looks at an object again.
package requeue

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/internal/kube"
)

// staleRecheck is how soon a pass that lost a race is repeated, should no event come first.
const staleRecheck = 250 * time.Millisecond

// Result turns the end of a reconcile into what controller-runtime expects. A
// write that lost a race is no error: the cache is about to show why.
func Result(recheckIn time.Duration, err error) (reconcile.Result, error) {
	if kube.IsStale(err) {
		return reconcile.Result{RequeueAfter: staleRecheck}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: recheckIn}, nil
}

// Sooner returns the shorter of two waits, where zero means for ever.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || (b != 0 && b < a) {
		return b
	}
	return a
}

// Backoff spaces out failed reconciles, but never by much: deadlines are waiting behind them.
func Backoff[R comparable]() workqueue.TypedRateLimiter[R] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[R](50*time.Millisecond, 10*time.Second)
}
