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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/kube"
)

// workload is a target as the API server has it now, with what its kind says about its pods.
type workload struct {
	*metav1.PartialObjectMetadata
	// selector narrows down where its pods can be. Their owners decide.
	selector labels.Selector
	// wantsPods is set if it is known that it should have some.
	wantsPods bool
	// dependents is the kind that it owns directly. It is empty for a kind that we do not know.
	dependents schema.GroupVersionKind
}

var podKind = corev1.SchemeGroupVersion.WithKind("Pod")

// readWorkload returns nil if the object is gone.
func readWorkload(ctx context.Context, live client.Reader, cached *metav1.PartialObjectMetadata) (*workload, error) {
	object := emptyWorkload(cached.GroupVersionKind())
	if err := live.Get(ctx, client.ObjectKeyFromObject(cached), object); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading %s: %w", kinds.RefOf(cached), err)
	}
	if object.GetUID() != cached.UID {
		return nil, nil
	}
	return newWorkload(cached.GroupVersionKind(), object)
}

func emptyWorkload(kind schema.GroupVersionKind) client.Object {
	switch kind.GroupKind().String() {
	case "Deployment.apps":
		return &appsv1.Deployment{}
	case "StatefulSet.apps":
		return &appsv1.StatefulSet{}
	case "DaemonSet.apps":
		return &appsv1.DaemonSet{}
	case "ReplicaSet.apps":
		return &appsv1.ReplicaSet{}
	case "Job.batch":
		return &batchv1.Job{}
	case "CronJob.batch":
		return &batchv1.CronJob{}
	}
	return kube.Metadata(kind)
}

func newWorkload(kind schema.GroupVersionKind, object client.Object) (w *workload, err error) {
	w = &workload{PartialObjectMetadata: meta.AsPartialObjectMetadata(object), dependents: podKind}
	w.SetGroupVersionKind(kind)
	selector := &metav1.LabelSelector{}
	switch o := object.(type) {
	case *appsv1.Deployment:
		selector, w.wantsPods = o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1) > 0
		w.dependents = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")
	case *appsv1.StatefulSet:
		selector, w.wantsPods = o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1) > 0
	case *appsv1.ReplicaSet:
		selector, w.wantsPods = o.Spec.Selector, ptr.Deref(o.Spec.Replicas, 1) > 0
	case *appsv1.DaemonSet:
		selector, w.wantsPods = o.Spec.Selector, o.Status.CurrentNumberScheduled > 0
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

func (w *workload) ref() kinds.Ref { return kinds.RefOf(w.PartialObjectMetadata) }

// ownsPods is false for a Service, whose cascade would only take its endpoints away.
func (w *workload) ownsPods() bool { return w.ref().Kind != schema.GroupKind{Kind: "Service"} }

// findOrphan names a dependent that the deleted workload has let go, or returns
// "". It must read after the workload was: by the time that the orphan
// finalizer is gone, so is every owner reference. unseen says that no note of the delete exists.
func (w *workload) findOrphan(ctx context.Context, live client.Reader, unseen bool) (string, error) {
	// A CronJob adopts nothing, so a Job without an owner may be a leftover. It counts only where nothing else is known.
	if w.dependents.Empty() || (w.Kind == "CronJob" && !unseen) {
		return "", nil
	}
	options := []client.ListOption{client.InNamespace(w.Namespace)}
	if w.Kind != "CronJob" {
		options = append(options, client.MatchingLabelsSelector{Selector: w.selector})
	}
	if w.Kind == "ReplicaSet" { // It adopts no pod that has finished.
		options = append(options, client.MatchingFieldsSelector{Selector: unfinished})
	}
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(w.dependents.GroupVersion().WithKind(w.dependents.Kind + "List"))
	if err := live.List(ctx, &list, options...); err != nil {
		return "", fmt.Errorf("listing the dependents of %s: %w", w.ref(), err)
	}
	if i := slices.IndexFunc(list.Items, w.letGo); i >= 0 {
		return w.dependents.Kind + " " + list.Items[i].Name, nil
	}
	if !unseen {
		return "", nil
	}
	return w.findAdopted(ctx, live, list.Items)
}

// findAdopted names a dependent that is older than the other controller which
// has it now. A successor of the workload can have adopted its orphans already.
func (w *workload) findAdopted(ctx context.Context, live client.Reader, selected []metav1.PartialObjectMetadata) (string, error) {
	adopters := map[types.UID]*metav1.PartialObjectMetadata{}
	for _, dependent := range selected {
		ref := metav1.GetControllerOfNoCopy(&dependent)
		if ref == nil || ref.UID == w.UID || ref.Kind != w.Kind {
			continue
		}
		adopter, read := adopters[ref.UID]
		if !read {
			var err error
			if adopter, _, err = readRef(ctx, live, w.Namespace, *ref); err != nil {
				return "", err
			}
			adopters[ref.UID] = adopter
		}
		if adopter != nil && dependent.CreationTimestamp.Before(&adopter.CreationTimestamp) {
			return w.dependents.Kind + " " + dependent.Name, nil
		}
	}
	return "", nil
}

var unfinished = fields.AndSelectors(
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)))

// letGo reports whether a selected object has no controller although the living workload would have been its own.
func (w *workload) letGo(dependent metav1.PartialObjectMetadata) bool {
	if metav1.GetControllerOfNoCopy(&dependent) != nil || dependent.CreationTimestamp.After(w.DeletionTimestamp.Time) {
		return false
	}
	if w.Kind != "StatefulSet" && w.Kind != "CronJob" {
		return true
	}
	number, named := strings.CutPrefix(dependent.Name, w.Name+"-")
	_, err := strconv.ParseUint(number, 10, 64)
	return named && err == nil
}
