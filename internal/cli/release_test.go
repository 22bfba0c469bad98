package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/kube/finalizer"
)

func TestReleaseOfAPodWhoseCleanupHasNoFinalizer(t *testing.T) {
	const howToStop = "kubectl delete job -n shop -l postlude.dev/subject-uid=old"
	for name, tc := range map[string]struct {
		args       string
		podUID     types.UID
		finalizers []string
		finished   bool
		exit       int
		says       string
		released   bool
	}{
		"the pod exists":             {args: "pod/db-0", podUID: "old", says: "Gave up the cleanup", released: true},
		"a name alone":               {args: "db-0", podUID: "old", says: "Gave up the cleanup", released: true},
		"a dry run":                  {args: "db-0 --dry-run", podUID: "old", says: "Would give up"},
		"the cleanup has finished":   {args: "db-0", podUID: "old", finished: true, says: "Nothing to release"},
		"the pod is gone":            {args: "db-0", exit: 1, says: howToStop},
		"a successor":                {args: "db-0", podUID: "new", exit: 1, says: howToStop},
		"a successor with finalizer": {args: "db-0", podUID: "new", finalizers: []string{v1alpha1.FinalizerCleanup}, says: howToStop},
	} {
		t.Run(name, func(t *testing.T) {
			scheme, err := cluster.Scheme()
			if err != nil {
				t.Fatal(err)
			}
			rec := &v1alpha1.Termination{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0-old"}}
			rec.Spec.Subject = v1alpha1.Subject{APIVersion: "v1", Kind: "Pod", Namespace: "shop", Name: "db-0", UID: "old"}
			rec.Status.NoFinalizer, rec.Status.Phase = true, v1alpha1.PhaseCleaningUp
			if tc.finished {
				rec.Status.Phase = v1alpha1.PhaseSucceeded
			}
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0", UID: tc.podUID, Finalizers: tc.finalizers}}
			builder := fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(scheme)).WithObjects(rec)
			if tc.podUID != "" {
				builder.WithObjects(pod)
			}
			streams, _, out, errOut := genericiooptions.NewTestIOStreams()
			a := newApp(streams)
			c := &cluster.Cluster{WithWatch: builder.Build(), Namespace: "shop", SystemNamespace: "postlude-system", Clock: a.clock, Warn: a.warn}
			a.connect = func() (*cluster.Cluster, error) { return c, nil }

			exit := a.run(t.Context(), strings.Fields("release "+tc.args))
			if all := out.String() + errOut.String(); exit != tc.exit || !strings.Contains(all, tc.says) {
				t.Errorf("exit %d, want %d and %q, in %q", exit, tc.exit, tc.says, all)
			}
			if err := c.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); client.IgnoreNotFound(err) != nil || finalizer.Released(pod) != tc.released {
				t.Errorf("got the annotations %v and %v, want released to be %t", pod.Annotations, err, tc.released)
			}
		})
	}
}
