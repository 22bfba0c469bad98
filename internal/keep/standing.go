package keep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/metawatch"
)

// Standing is the state of the objects that one policy keeps.
type Standing struct {
	// Reason and Message are for the policy's Ready condition. They are empty once every object has its finalizer.
	Reason, Message string
	// Kept names a deleted object that is being kept, if there is one. A deleted policy stays until there is none.
	Kept string
	// RecheckIn is when to ask again if Reason is set. While Kept matters, ask every second.
	RecheckIn time.Duration
}

// Standing reports on what a policy of either kind keeps.
func (k *Reconciler) Standing(ctx context.Context, policy client.Object) (Standing, error) {
	var s Standing
	entries, err := k.entriesInForce(ctx, policy)
	if err != nil {
		return s, err
	}
	for _, keep := range entries {
		objects, err := k.selectKept(ctx, policy, keep)
		if unavailable, ok := errors.AsType[*metawatch.UnavailableError](err); ok {
			s.Reason, s.Message, s.RecheckIn = v1alpha1.ReasonKindUnavailable, unavailable.Error(), metawatch.UnavailableRecheck
		} else if err != nil {
			return s, err
		}
		for _, object := range objects {
			switch hasFinalizer := finalizer.Has(object, v1alpha1.FinalizerKeep); {
			case object.DeletionTimestamp != nil && hasFinalizer:
				s.Kept = metawatch.RefOf(object).String()
			case object.DeletionTimestamp == nil && !hasFinalizer && s.Reason == "":
				s.Reason, s.RecheckIn = v1alpha1.ReasonPending, 100*time.Millisecond
				s.Message = fmt.Sprintf("%s does not have its finalizer yet", metawatch.RefOf(object))
			}
		}
	}
	if i := slices.IndexFunc(entriesOf(policy), func(keep v1alpha1.Keep) bool { return metawatch.Kept("", keep).Empty() }); i >= 0 {
		s.Reason, s.Message = v1alpha1.ReasonEmptySelector, fmt.Sprintf("spec.keep[%d].selector is empty, so it selects nothing; give it a label, or use name", i)
	}
	return s, nil
}

func (k *Reconciler) selectKept(ctx context.Context, policy client.Object, keep v1alpha1.Keep) ([]*metav1.PartialObjectMetadata, error) {
	selection := metawatch.Kept(policy.GetNamespace(), keep)
	if err := k.kinds.CanKeep(selection.Kind); err != nil {
		return nil, err
	}
	return k.kinds.Select(ctx, selection)
}
