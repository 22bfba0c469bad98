package podcontroller

import (
	"context"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/reason"
)

// annotateOwnerGeneration writes on a StatefulSet's pod that the set's current generation wants it.
// Scaling leaves no timestamp on the set, so after an outage only this tells one change from several.
func (p *pass) annotateOwnerGeneration(ctx context.Context) error {
	owner := metav1.GetControllerOfNoCopy(p.pod)
	if owner == nil || owner.Kind != "StatefulSet" {
		return nil
	}
	set, err := kubeclient.Find[appsv1.StatefulSet](ctx, p.Client, p.pod.Namespace, owner.Name)
	if err != nil || set == nil || set.UID != owner.UID || !reason.WantsOrdinal(set, p.pod) || set.Generation == reason.WantedAtGeneration(p.pod) {
		return err
	}
	err = kubeclient.Annotate(ctx, p.Client, p.metadata(), v1alpha1.AnnotationOwnerGeneration, new(strconv.FormatInt(set.Generation, 10)))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("noting the generation of StatefulSet %s: %w", set.Name, err)
	}
	return nil
}
