package cli

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/cli/cluster"
)

// silent is an API server that takes a request and never answers.
type silent struct{ client.WithWatch }

func (silent) Get(ctx context.Context, _ client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAWaitEndsThoughTheServerIsSilent(t *testing.T) {
	for _, tc := range []struct {
		timeout, within time.Duration
		says            string
	}{
		{10 * time.Second, 15 * time.Second, "stopped waiting"},
		{0, time.Hour, "deadline exceeded"},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, began := newApp(genericiooptions.NewTestIOStreamsDiscard()), time.Now()
			err := a.follower(&cluster.Cluster{WithWatch: silent{}}, &corev1.Pod{}, nil, a.out).run(t.Context(), tc.timeout)
			if took := time.Since(began); err == nil || !strings.Contains(err.Error(), tc.says) || took > tc.within {
				t.Errorf("with a timeout of %s, got %v after %s", tc.timeout, err, took)
			}
		})
	}
}
