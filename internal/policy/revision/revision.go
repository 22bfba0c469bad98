// Package revision stores each version of a policy's spec for as long as a
// termination may need it, so that hooks run as they stood when it began.
//
// Revisions are in the system namespace, and a record only refers to one.
// So whoever writes a record cannot make Postlude run a Job that is in no policy.
package revision

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

const (
	// State is the value of [v1alpha1.LabelState] on a revision.
	State = "revision"
	// LabelPolicyUID on a revision is the UID of its policy.
	LabelPolicyUID = "postlude.dev/policy-uid"
)

// Spec is the spec of any kind of policy.
type Spec interface {
	v1alpha1.TerminationPolicySpec | v1alpha1.TeardownPolicySpec
}

// Store stores revisions as ControllerRevisions.
type Store struct {
	// Client reads from the cache.
	Client client.Client
	// SystemNamespace is Postlude's own namespace.
	SystemNamespace string
}

type content[S Spec] struct {
	Version int `json:"v"`
	Spec    S   `json:"spec"`
}

const version = 1

// Name is the name of a policy's revision.
func Name(policy metav1.Object, generation int64) string {
	return fmt.Sprintf("policy-%s-%d", policy.GetUID(), generation)
}

// Save stores the policy's present spec, unless it is stored already.
func Save[S Spec](ctx context.Context, s Store, policy metav1.Object, spec S) error {
	name := Name(policy, policy.GetGeneration())
	if stored, err := kubeclient.Find[appsv1.ControllerRevision](ctx, s.Client, s.SystemNamespace, name); err != nil || stored != nil {
		return err
	}
	data, err := json.Marshal(content[S]{Version: version, Spec: spec})
	if err != nil {
		return fmt.Errorf("encoding revision %s: %w", name, err)
	}
	err = s.Client.Create(ctx, &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.SystemNamespace, Name: name, Labels: map[string]string{
			v1alpha1.LabelState: State,
			LabelPolicyUID:      string(policy.GetUID()),
		}},
		Revision: policy.GetGeneration(),
		Data:     runtime.RawExtension{Raw: data},
	})
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("saving revision %s: %w", name, err)
	}
	return nil
}

// AsOf returns the spec that the policy had in the version that ref names. It
// returns the present spec if ref is for another policy or that version was
// never stored.
func AsOf[S Spec](ctx context.Context, s Store, policy metav1.Object, present S, ref v1alpha1.PolicyReference) (S, error) {
	if ref.UID != policy.GetUID() || ref.Generation == policy.GetGeneration() {
		return present, nil
	}
	name := Name(policy, ref.Generation)
	stored, err := kubeclient.Find[appsv1.ControllerRevision](ctx, s.Client, s.SystemNamespace, name)
	if err != nil || stored == nil {
		return present, err
	}
	var earlier content[S]
	if err := json.Unmarshal(stored.Data.Raw, &earlier); err != nil {
		return present, fmt.Errorf("reading revision %s: %w", name, err)
	}
	if earlier.Version != version {
		return present, fmt.Errorf("revision %s has version %d, and this release reads version %d", name, earlier.Version, version)
	}
	return earlier.Spec, nil
}
