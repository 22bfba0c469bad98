package harness

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	firstPause = 50 * time.Millisecond
	lastPause  = 400 * time.Millisecond
)

func (e *Env) deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(e.Ctx, e.Patience)
}

// Eventually repeats check until it returns nil. Its error should say what it saw instead.
func (e *Env) Eventually(what string, check func() error) {
	e.T.Helper()
	deadline := time.Now().Add(e.Patience)
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			e.T.Errorf("waited %s for %s: %v", e.Patience, what, err)
			e.Dump() // Now, since cleanups undo faults.
			e.T.FailNow()
		}
		time.Sleep(pause)
	}
}

// Consistently fails unless check returns nil throughout a period. It is for what must not happen.
func (e *Env) Consistently(what string, period time.Duration, check func() error) {
	e.T.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(lastPause) {
		if err := check(); err != nil {
			e.T.Fatalf("expected %s for %s: %v", what, period, err)
		}
	}
}

// Await reads the named object into object until holds returns true.
func (e *Env) Await(what, name string, object client.Object, holds func() bool) {
	e.T.Helper()
	e.Eventually(what, func() error {
		if err := e.TryGet(name, object); err != nil {
			return err
		}
		if !holds() {
			return fmt.Errorf("%T %s is not so", object, name)
		}
		return nil
	})
}

// Exists reports whether an object that has been read is still there. A successor of the same name does not count.
func (e *Env) Exists(object client.Object) bool {
	e.T.Helper()
	exists, err := e.exists(object)
	e.Must(err)
	return exists
}

func (e *Env) exists(object client.Object) (bool, error) {
	now := object.DeepCopyObject().(client.Object)
	err := e.Client.Get(e.Ctx, client.ObjectKeyFromObject(object), now)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return object.GetUID() == "" || now.GetUID() == object.GetUID(), err
}

// AwaitGone waits until an object that has been read no longer exists.
func (e *Env) AwaitGone(object client.Object) {
	e.T.Helper()
	e.Eventually(object.GetName()+" to go", func() error {
		if exists, err := e.exists(object); err != nil || !exists {
			return err
		}
		return fmt.Errorf("the %T is still there", object)
	})
}
