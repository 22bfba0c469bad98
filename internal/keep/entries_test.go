package keep

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/policy/revision"
)

func reconcilerWith(t *testing.T, records ...client.Object) *Reconciler {
	scheme, types := runtime.NewScheme(), runtime.NewSchemeBuilder(v1alpha1.AddToScheme, appsv1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithIndex(&v1alpha1.Termination{}, openByPolicy, policyOfOpenRecord).WithObjects(records...).Build()
	return &Reconciler{client: cluster, kinds: &metawatch.Watcher{}, revisions: revision.Store{Client: cluster, SystemNamespace: "home"}}
}

func TestAnEditedEntryStaysInForceUntilItsRecordsHaveFinished(t *testing.T) {
	for phase, want := range map[v1alpha1.Phase][]string{v1alpha1.PhaseHeld: {"new", "old"}, v1alpha1.PhaseFailed: {"new"}} {
		k := reconcilerWith(t, &v1alpha1.Termination{
			ObjectMeta: metav1.ObjectMeta{Name: "record"},
			Spec:       v1alpha1.TerminationSpec{PolicyRef: v1alpha1.PolicyReference{UID: "policy", Generation: 1}},
			Status:     v1alpha1.TerminationStatus{Phase: phase},
		})
		policy := &v1alpha1.TerminationPolicy{ObjectMeta: metav1.ObjectMeta{UID: "policy", Generation: 1}}
		policy.Spec.Keep = []v1alpha1.Keep{{Name: "old"}}
		if err := revision.Save(t.Context(), k.revisions, policy, policy.Spec); err != nil {
			t.Fatal(err)
		}
		policy.Generation, policy.Spec.Keep = 2, []v1alpha1.Keep{{Name: "new"}}
		got, err := k.entriesInForce(t.Context(), policy)
		if err != nil || !slices.EqualFunc(got, want, func(keep v1alpha1.Keep, name string) bool { return keep.Name == name }) {
			t.Errorf("with a record that is %s: got %+v, %v", phase, got, err)
		}
	}
}

func TestAPolicyWithAnEmptySelectorSaysSo(t *testing.T) {
	policy := &v1alpha1.TerminationPolicy{Spec: v1alpha1.TerminationPolicySpec{Keep: []v1alpha1.Keep{{Selector: &metav1.LabelSelector{}}}}}
	if got, err := reconcilerWith(t).Standing(t.Context(), policy); err != nil || got.Reason != v1alpha1.ReasonEmptySelector {
		t.Errorf("got %+v, %v", got, err)
	}
}
