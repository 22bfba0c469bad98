package teardown

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/metawatch"
)

// workload is a target as the API server has it now, with what its kind says about its pods.
type workload struct {
	*metav1.PartialObjectMetadata
	// selector narrows down where its pods can be. Their owners decide.
	selector labels.Selector
	// dependents is the kind that it owns directly. It is empty for a kind that we do not know.
	dependents schema.GroupVersionKind
}

var podKind = corev1.SchemeGroupVersion.WithKind("Pod")

// readWorkload returns nil if the object is gone.
func readWorkload(ctx context.Context, live client.Reader, cached *metav1.PartialObjectMetadata) (*workload, error) {
	object := kube.NewWorkload(cached.GroupVersionKind().GroupKind())
	if object == nil {
		object = kube.Metadata(cached.GroupVersionKind())
	}
	if err := live.Get(ctx, client.ObjectKeyFromObject(cached), object); err != nil && !kube.IsGone(err, cached.Name) {
		return nil, fmt.Errorf("reading %s: %w", metawatch.RefOf(cached), err)
	}
	if object.GetUID() != cached.UID {
		return nil, nil
	}
	return newWorkload(cached.GroupVersionKind(), object)
}

func newWorkload(kind schema.GroupVersionKind, object client.Object) (w *workload, err error) {
	w = &workload{PartialObjectMetadata: meta.AsPartialObjectMetadata(object), dependents: podKind}
	w.SetGroupVersionKind(kind)
	selector := &metav1.LabelSelector{}
	switch o := object.(type) {
	case *appsv1.Deployment:
		selector = o.Spec.Selector
		w.dependents = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")
	case *appsv1.StatefulSet:
		selector = o.Spec.Selector
	case *appsv1.ReplicaSet:
		selector = o.Spec.Selector
	case *appsv1.DaemonSet:
		selector = o.Spec.Selector
	case *batchv1.Job:
		selector = o.Spec.Selector
	case *batchv1.CronJob:
		selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: batchv1.JobNameLabel, Operator: metav1.LabelSelectorOpExists}}
		w.dependents = batchv1.SchemeGroupVersion.WithKind("Job")
	default:
		w.dependents = schema.GroupVersionKind{}
	}
	if w.selector, err = metav1.LabelSelectorAsSelector(selector); err != nil {
		return nil, fmt.Errorf("reading the selector of %s: %w", w.ref(), err)
	}
	return w, nil
}

func (w *workload) ref() metawatch.Ref { return metawatch.RefOf(w.PartialObjectMetadata) }

// ownsPods is false for a Service, whose cascade would only take its endpoints away.
func (w *workload) ownsPods() bool { return w.ref().Kind != schema.GroupKind{Kind: "Service"} }

// listDependents lists the objects that the workload owns directly, and others that it could own. It must
// read after the workload was: by the time that the orphan finalizer is gone, so is every owner reference.
func (w *workload) listDependents(ctx context.Context, live client.Reader) ([]metav1.PartialObjectMetadata, error) {
	if w.dependents.Empty() {
		return nil, nil
	}
	options := []client.ListOption{client.InNamespace(w.Namespace)}
	if w.Kind != "CronJob" {
		options = append(options, client.MatchingLabelsSelector{Selector: w.selector})
	}
	if w.Kind == "ReplicaSet" { // It adopts no pod that has finished.
		options = append(options, client.MatchingFieldsSelector{Selector: unfinished})
	}
	list := kube.MetadataList(w.dependents)
	if err := live.List(ctx, list, options...); err != nil {
		return nil, fmt.Errorf("listing the dependents of %s: %w", w.ref(), err)
	}
	return list.Items, nil
}

var unfinished = fields.AndSelectors(
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)))

// hasOrphaned reports whether a selected object has no controller, although the workload would have adopted it before its delete.
func (w *workload) hasOrphaned(dependent metav1.PartialObjectMetadata) bool {
	switch {
	case metav1.GetControllerOfNoCopy(&dependent) != nil || dependent.CreationTimestamp.After(w.DeletionTimestamp.Time):
		return false
	case w.Kind == "CronJob":
		return false // It adopts nothing, so a Job without an owner may be anybody's.
	case w.Kind != "StatefulSet":
		return true
	}
	number, named := strings.CutPrefix(dependent.Name, w.Name+"-")
	_, err := strconv.ParseUint(number, 10, 64)
	return named && err == nil
}

// stillOwns reports whether the deleted workload owns an object that an orphan delete would have taken from it.
func (w *workload) stillOwns(dependent metav1.PartialObjectMetadata) bool {
	return isOwnedBy(&dependent, w.UID) && dependent.CreationTimestamp.Before(w.DeletionTimestamp)
}

func isOwnedBy(object metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}
