package teardown

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"postlude.dev/postlude/api/v1alpha1"
)

var (
	errGone = apierrors.NewNotFound(schema.GroupResource{}, "db")
	// errNotServed is what client-go makes of the API server's plain "404 page not found".
	errNotServed = apierrors.NewGenericServerResponse(404, "GET", schema.GroupResource{}, "db", "404 page not found", 0, true)
)

func answering(answer error) client.Reader {
	return fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
		Get: func(context.Context, client.WithWatch, client.ObjectKey, client.Object, ...client.GetOption) error {
			return answer
		},
	}).Build()
}

func TestATargetThatCannotBeReadIsNotTakenForReleased(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	policy := &v1alpha1.TeardownPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "policy"}}
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "db", nil)
	for name, tc := range map[string]struct {
		answer error
		policy string
		waits  bool
	}{
		"we may not read it":                      {forbidden, "db", true},
		"we may not read it, and its policy went": {forbidden, "gone", false},
		"it is gone":                              {errGone, "db", false},
		"its version is not served":               {errNotServed, "db", true},
	} {
		r := &Reconciler{
			client: fake.NewClientBuilder().WithScheme(scheme).WithObjects(policy.DeepCopy()).Build(),
			live:   answering(tc.answer),
		}
		waits, err := r.mayStillWait(t.Context(), schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Database"}, v1alpha1.TerminationSpec{
			Subject:   v1alpha1.Subject{APIVersion: "example.com/v1", Kind: "Database", Namespace: "shop", Name: "db"},
			PolicyRef: v1alpha1.PolicyReference{Namespace: "shop", Name: tc.policy, UID: "policy"},
		})
		if err != nil || waits != tc.waits {
			t.Errorf("%s: got %t, %v; want %t", name, waits, err, tc.waits)
		}
	}
}
