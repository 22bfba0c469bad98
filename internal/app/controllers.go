package app

import (
	"context"
	"errors"

	"k8s.io/utils/clock"

	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/pod/podcontroller"
	"postlude.dev/postlude/internal/policy/policycontroller"
	"postlude.dev/postlude/internal/record/expiry"
	"postlude.dev/postlude/internal/record/metrics"
	"postlude.dev/postlude/internal/teardown"
)

// addControllers adds what only the leader runs.
func (p *parts) addControllers(ctx context.Context) error {
	mgr, cached, live := p.mgr, p.mgr.GetClient(), p.mgr.GetAPIReader()
	revisions := p.resolver.Revisions
	hooks, err := hook.NewRunner(mgr, hook.Options{MaxJobs: p.maxJobs, Clock: clock.RealClock{}})
	if err != nil {
		return err
	}
	watcher, err := metawatch.NewWatcher(mgr, p.grants)
	if err != nil {
		return err
	}
	keeper, err := keep.Setup(ctx, mgr, keep.Deps{Clock: clock.RealClock{}, Kinds: watcher, Revisions: revisions, Gatherer: p.resolver.Evidence})
	if err != nil {
		return err
	}
	targets, err := teardown.Setup(ctx, mgr, teardown.Deps{
		Clock: clock.RealClock{}, SystemNamespace: p.namespace, Kinds: watcher, Keep: keeper, Hooks: hooks, Records: p.records, Revisions: revisions, Notes: p.notes,
	})
	if err != nil {
		return err
	}
	pods := &podcontroller.Reconciler{Client: cached, Live: live, Pods: p.pods, Records: p.records, Resolver: p.resolver, Hooks: hooks, Clock: clock.RealClock{}}
	records := &expiry.Records{Client: cached, Max: p.maxRecords, Clock: clock.RealClock{}}
	return errors.Join(
		pods.Setup(ctx, mgr),
		policycontroller.Setup(mgr, policycontroller.Deps{
			Client: cached, Clock: clock.RealClock{}, Revisions: revisions, Keep: keeper, Pods: p.pods, Targets: targets,
		}),
		records.Setup(mgr),
		mgr.Add(&expiry.Bookkeeping{Client: cached, Live: live, SystemNamespace: p.namespace, Clock: clock.RealClock{}}),
		mgr.Add(metrics.State{Cached: cached, Clock: clock.RealClock{}}),
	)
}
