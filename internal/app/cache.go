package app

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/pod/tracker"
)

func newScheme() (*runtime.Scheme, error) {
	if err := v1alpha1.AddToScheme(clientgoscheme.Scheme); err != nil {
		return nil, fmt.Errorf("registering the API: %w", err)
	}
	return clientgoscheme.Scheme, nil
}

// cacheOptions keeps memory in proportion to the pods that opted in, not to the cluster.
func cacheOptions() (cache.Options, error) {
	selectors := map[string]labels.Selector{}
	for _, key := range []string{v1alpha1.LabelPolicy, v1alpha1.LabelSubjectUID, v1alpha1.LabelState} {
		exists, err := labels.NewRequirement(key, selection.Exists, nil)
		if err != nil {
			return cache.Options{}, err
		}
		selectors[key] = labels.NewSelector().Add(*exists)
	}
	return cache.Options{
		// A stray read must not start a watch on every object of its kind.
		ReaderFailOnMissingInformer: true,
		DefaultTransform:            trim,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:                {Label: selectors[v1alpha1.LabelPolicy]},
			&batchv1.Job{}:               {Label: selectors[v1alpha1.LabelSubjectUID]},
			&appsv1.ControllerRevision{}: {Label: selectors[v1alpha1.LabelState]},
		},
	}, nil
}

// watchAll names everything that is cached. A standby caches it too, since it serves and may lead at any moment.
func watchAll(ctx context.Context, informers cache.Informers) error {
	for _, object := range []client.Object{
		&corev1.Pod{}, &corev1.Node{}, kube.NamespaceMetadata(), &batchv1.Job{}, &appsv1.ControllerRevision{}, &appsv1.StatefulSet{},
		&v1alpha1.TerminationPolicy{}, &v1alpha1.TeardownPolicy{}, &v1alpha1.Termination{},
	} {
		if _, err := informers.GetInformer(ctx, object); err != nil {
			return fmt.Errorf("watching %T: %w", object, err)
		}
	}
	return nil
}

func trim(item any) (any, error) {
	switch object := item.(type) {
	case *corev1.Pod:
		tracker.Trim(object)
	case *corev1.Node:
		object.ManagedFields, object.Annotations = nil, nil
		object.Status = corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{kube.ReadyCondition(object)},
			NodeInfo:   corev1.NodeSystemInfo{ContainerRuntimeVersion: object.Status.NodeInfo.ContainerRuntimeVersion},
		}
	case *appsv1.StatefulSet:
		object.ManagedFields, object.Annotations, object.Labels, object.Status = nil, nil, nil, appsv1.StatefulSetStatus{}
		object.Spec = appsv1.StatefulSetSpec{Replicas: object.Spec.Replicas, Ordinals: object.Spec.Ordinals}
	case *metav1.PartialObjectMetadata:
		object.ManagedFields, object.Annotations, object.Labels = nil, nil, nil
	case metav1.Object:
		object.SetManagedFields(nil)
	}
	return item, nil
}
