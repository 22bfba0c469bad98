package delivery

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	testingclock "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/pod/delivery/fitness"
)

// gatedServer answers dry runs.
type gatedServer struct {
	client.Writer
	gateOff bool
	err     error
	calls   int
}

func (s *gatedServer) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	if s.calls++; s.gateOff {
		object.(*corev1.PodTemplate).Template.Spec.Volumes = nil
	}
	return s.err
}

func TestAPIServersGateIsFollowed(t *testing.T) {
	server, clock, changes := &gatedServer{}, testingclock.NewFakeClock(time.Unix(1, 0)), 0
	a := &apiServer{writer: server, clock: clock, onChange: func() { changes++ }}
	down := errors.New("connection refused")
	for _, step := range []struct {
		what           string
		after, maxAge  time.Duration
		gateOff        bool
		err            error
		want           fitness.Outcome
		calls, changes int
	}{
		{"no answer is no yes", 0, anyAge, false, down, fitness.Stalled, 1, 1},
		{"it is asked until it answers", freshForAdmission, anyAge, false, nil, fitness.Works, 2, 2},
		{"a burst of pods asks once", time.Second, freshForAdmission, false, nil, fitness.Works, 2, 2},
		{"time alone asks nothing", time.Hour, anyAge, false, nil, fitness.Works, 2, 2},
		{"a failure keeps the answer", 0, freshForAdmission, false, down, fitness.Works, 3, 2},
		{"the gate is turned off", freshForAdmission, freshForAdmission, true, nil, fitness.Fails, 4, 3},
	} {
		clock.Step(step.after)
		server.gateOff, server.err = step.gateOff, step.err
		if got := a.verdict(t.Context(), step.maxAge); got.Outcome != step.want || server.calls != step.calls || changes != step.changes {
			t.Errorf("%s: got %+v after %d calls and %d changes", step.what, got, server.calls, changes)
		}
	}
}
