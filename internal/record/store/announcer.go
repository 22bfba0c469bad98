package store

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/metrics"
)

// The API's limits on an event.
const (
	maxNoteBytes   = 1024
	maxActionBytes = 128
)

// Publisher announces changes as events and metrics.
type Publisher struct {
	Events events.EventRecorder
}

// Announce implements [Announcer].
func (p Publisher) Announce(before, after *v1alpha1.Termination) {
	changes := record.Compare(before, after)
	metrics.Count(after, changes)

	subject := after.Spec.Subject
	if after.Namespace != subject.Namespace {
		// The subject's namespace may be terminating, and then refuses events.
		subject = v1alpha1.Subject{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.KindTermination,
			Namespace: after.Namespace, Name: after.Name, UID: after.UID}
	}
	regarding := &corev1.ObjectReference{APIVersion: subject.APIVersion, Kind: subject.Kind,
		Namespace: subject.Namespace, Name: subject.Name, UID: subject.UID}
	for _, event := range changes.Events(after) {
		kind := corev1.EventTypeNormal
		if event.Warning {
			kind = corev1.EventTypeWarning
		}
		p.Events.Eventf(regarding, nil, kind, event.Reason, text.Head(event.Action, maxActionBytes), "%s", text.Head(event.Message, maxNoteBytes))
	}
}
