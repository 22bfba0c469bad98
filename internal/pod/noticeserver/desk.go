package noticeserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/resolver"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/record/store"
)

const storeTimeout = 10 * time.Second

// contention is for a record that several containers and the controller write at once.
var contention = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}

// Server is the [Backend] that works on the cluster. Every replica runs one.
type Server struct {
	Cached   client.Reader
	Live     client.Reader
	Pods     *tracker.Pods
	Records  *store.Store
	Resolver resolver.Resolver
	Clock    clock.Clock
}

// find returns the pod as it is now, or as it last was. It is nil for one that went long ago.
func (d *Server) find(ctx context.Context, ref podrecord.Ref) (*corev1.Pod, error) {
	seen := d.Pods.Get(ref.UID)
	if !seen.Gone() && seen.Pod.DeletionTimestamp != nil {
		return seen.Pod, nil
	}
	// The kubelet may have heard of the delete before our watch has.
	pod, err := kubeclient.Find[corev1.Pod](ctx, d.Live, ref.Namespace, ref.Name)
	if err != nil {
		return nil, fmt.Errorf("reading the pod: %w", err)
	}
	if pod != nil && pod.UID == ref.UID {
		return pod, nil
	}
	if seen = d.Pods.Get(ref.UID); !seen.Gone() {
		return nil, fmt.Errorf("pod %s is gone, and its last state has yet to arrive", ref.Name)
	}
	return seen.Removed(), nil
}

// checkContainer refuses a pod that we put nothing into. Any pod can get a token of our audience.
func checkContainer(pod *corev1.Pod, name string) error {
	equipped := slices.ContainsFunc(kube.LongRunning(&pod.Spec), func(c *corev1.Container) bool {
		return c.Name == name && inject.PlanOf(c) != nil
	})
	if !equipped {
		return refusal{http.StatusForbidden, fmt.Sprintf("the token's pod has no container %q that a policy names", text.Head(name, 63))}
	}
	return nil
}

// recorded is false for a pod that has lost its label. Its steps still run and are answered, but nothing is stored.
func recorded(pod *corev1.Pod) bool {
	_, labelled := pod.Labels[v1alpha1.LabelPolicy]
	return labelled && pod.Annotations[v1alpha1.AnnotationRecorded] != string(pod.UID)
}

// change edits a draft, and says whether to store it.
type change func(*store.Draft) (save bool, err error)

// update changes a record, and reads it live and tries again if another writer came first.
func (d *Server) update(ctx context.Context, blank *v1alpha1.Termination, change change) (*v1alpha1.Termination, error) {
	open := d.Records.Open
	var draft *store.Draft
	err := retry.OnError(contention, kube.IsStale, func() (err error) {
		if draft, err = open(ctx, blank); err != nil {
			return err
		}
		open = d.Records.OpenLive
		if save, err := change(draft); err != nil || !save {
			return err
		}
		return draft.Save(ctx)
	})
	if err != nil {
		return nil, err
	}
	return draft.Record, nil
}

// updateWithin is update, except that it lets the write go on once ctx has ended. It then returns
// the record as it is being stored, which another writer may yet contradict, and stored is false.
func (d *Server) updateWithin(ctx context.Context, blank *v1alpha1.Termination, change change) (rec *v1alpha1.Termination, stored bool, err error) {
	type outcome struct {
		rec *v1alpha1.Termination
		err error
	}
	done, drafted := make(chan outcome, 1), make(chan *v1alpha1.Termination, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		defer cancel()
		rec, err := d.update(ctx, blank, func(draft *store.Draft) (save bool, err error) {
			if save, err = change(draft); save && err == nil && len(drafted) == 0 {
				drafted <- draft.Record.DeepCopy()
			}
			return save, err
		})
		done <- outcome{rec, err}
	}()
	select {
	case result := <-done:
		return result.rec, true, result.err
	case <-ctx.Done():
	}
	select {
	case result := <-done:
		return result.rec, true, result.err
	case rec := <-drafted:
		return rec, false, nil
	}
}
