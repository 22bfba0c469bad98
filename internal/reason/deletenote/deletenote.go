// Package deletenote keeps what only the DELETE of a workload shows: who sent it,
// with which message and which cascade. Under a background cascade the workload
// is gone before its first pod is deleted, so the note is stored apart from it.
//
// A note says that a delete was attempted. It counts only for an object that is
// gone or being deleted, and a later attempt replaces it.
package deletenote

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/wire/timing"
)

const (
	// State is the value of [v1alpha1.LabelState] on a note.
	State = "farewell"
	// Lifetime is how long a note is kept. It has to outlast the garbage
	// collector's way through a large workload.
	Lifetime = 15 * time.Minute

	version = 1
	dataKey = "note"
)

// Note describes the delete of one object.
type Note struct {
	Version int       `json:"v"`
	At      time.Time `json:"at"`
	Actor   string    `json:"actor"`
	Message string    `json:"message,omitempty"`
	// Cascade is the propagation in effect, with the kind's default applied.
	Cascade metav1.DeletionPropagation `json:"cascade"`
	// Owner is the object's controller at that moment, if it had one.
	Owner *v1alpha1.Owner `json:"owner,omitempty"`
}

// Describes reports whether the note is of the delete that set this deletion
// timestamp, and not of an earlier one that was denied.
func (n *Note) Describes(deleted *metav1.Time) bool {
	return n != nil && deleted != nil && deleted.Sub(n.At).Abs() <= timing.AdmissionTimeout
}

// Store keeps notes as ConfigMaps in the system namespace.
type Store struct {
	Writer client.Writer
	// Live reads from the API server, since the other replica may just have written.
	Live            client.Reader
	SystemNamespace string
}

func name(uid types.UID) string { return "farewell-" + string(uid) }

// Save stores the note for the object with this UID.
func (s Store) Save(ctx context.Context, uid types.UID, note Note) error {
	note.Version = version
	data, err := json.Marshal(note)
	if err != nil {
		return fmt.Errorf("encoding the note: %w", err)
	}
	configMap := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.SystemNamespace, Name: name(uid), Labels: map[string]string{v1alpha1.LabelState: State}},
		Data:       map[string]string{dataKey: string(data)},
	}
	if err = s.Writer.Create(ctx, configMap); apierrors.IsAlreadyExists(err) {
		err = s.Writer.Update(ctx, configMap)
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", configMap.Name, err)
	}
	return nil
}

// Find returns the note for the object with this UID, or nil.
func (s Store) Find(ctx context.Context, uid types.UID) (*Note, error) {
	configMap, err := kubeclient.Find[corev1.ConfigMap](ctx, s.Live, s.SystemNamespace, name(uid))
	return Decode(configMap), err
}

// Decode returns the note that a ConfigMap holds, or nil if it holds none that this release reads.
func Decode(configMap *corev1.ConfigMap) *Note {
	var note Note
	if configMap == nil || json.Unmarshal([]byte(configMap.Data[dataKey]), &note) != nil || note.Version != version {
		return nil
	}
	return &note
}
