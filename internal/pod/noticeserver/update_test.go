package noticeserver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/record/store"
)

type noEvents struct{}

func (noEvents) Announce(_, _ *v1alpha1.Termination) {}

func TestAnAnswerWaitsOnlySoLongForAWriteThatStillLands(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	const writeTimeout = time.Second
	for write, wantWait := range map[time.Duration]time.Duration{writeTimeout / 2: writeTimeout / 2, 3 * time.Second: writeTimeout} {
		synctest.Test(t, func(t *testing.T) {
			cluster := fake.NewClientBuilder().WithScheme(scheme).WithInterceptorFuncs(interceptor.Funcs{
				Create: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
					if time.Sleep(write); ctx.Err() != nil {
						return ctx.Err()
					}
					return c.Create(ctx, object, options...)
				},
			}).Build()
			server := Server{Records: store.New(cluster, cluster, "system", noEvents{}, clock.RealClock{})}
			blank := podrecord.Blank(podrecord.Ref{Namespace: "shop", Name: "db", UID: "uid"}, "")
			request, hangUp := context.WithTimeout(t.Context(), writeTimeout)
			started := time.Now()
			told, stored, err := server.updateWithin(request, blank, func(draft *store.Draft) (bool, error) {
				draft.Record.Status.Notice.Reason = "Eviction"
				return true, nil
			})
			hangUp()
			if waited := time.Since(started); err != nil || told.Status.Notice.Reason != "Eviction" || waited != wantWait || stored != (write < writeTimeout) {
				t.Errorf("with a write of %s: got %+v and %v after %s, want Eviction after %s", write, told, err, waited, wantWait)
			}
			time.Sleep(storeTimeout)
			if err := cluster.Get(t.Context(), client.ObjectKeyFromObject(blank), &v1alpha1.Termination{}); err != nil {
				t.Errorf("a write of %s did not land: %v", write, err)
			}
		})
	}
}
