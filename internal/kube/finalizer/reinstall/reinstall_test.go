package reinstall

import (
	"encoding/json"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestOnlyAnInstallOverAHeldObjectIsRefused(t *testing.T) {
	const refused, warned, silent = "refused", "warned", "silent"
	type write struct {
		finalizer, manager string
		change             func(*metav1.ObjectMeta)
		want               string
	}
	annotate := func(key string) func(*metav1.ObjectMeta) {
		return func(m *metav1.ObjectMeta) { m.Annotations = map[string]string{key: "1"} }
	}
	target := v1alpha1.FinalizerTeardown
	writes := map[string]write{
		"Helm, with no change":            {target, "helm", nil, refused},
		"Helm, over a kept object":        {v1alpha1.FinalizerKeep, "helm", nil, refused},
		"Helm, over a policy":             {v1alpha1.FinalizerPolicy, "helm", nil, refused},
		"Helm, over a pod":                {v1alpha1.FinalizerCleanup, "helm", nil, refused},
		"Helm, under another's finalizer": {"example.com/other", "helm", nil, silent},
		"a Helm release of Flux":          {target, "helm-controller", nil, refused},
		"kubectl apply":                   {target, "kubectl-client-side-apply", annotate("a"), refused},
		"kubectl apply, server-side":      {target, "kubectl", nil, refused},
		"a correction to a policy":        {v1alpha1.FinalizerPolicy, "kubectl-client-side-apply", annotate("a"), warned},
		"a correction to a kept script":   {v1alpha1.FinalizerKeep, "kubectl", annotate("a"), warned},
		"kubectl edit":                    {target, "kubectl-edit", annotate("a"), warned},
		"the Deployment controller":       {target, "", annotate("deployment.kubernetes.io/revision"), warned},
		"Argo CD, which syncs again":      {target, "argocd-controller", nil, warned},
		"removing another's finalizer":    {target, "helm", func(m *metav1.ObjectMeta) { m.Finalizers = m.Finalizers[:1] }, silent},
		"removing our finalizer":          {target, "kubectl", func(m *metav1.ObjectMeta) { m.Finalizers = m.Finalizers[1:] }, silent},
	}
	for _, key := range []string{"retry", "ignore-needs", "released", "skip", "message"} {
		writes["annotating "+key] = write{target, "kubectl-annotate", annotate("postlude.dev/" + key), silent}
		writes["applying "+key] = write{target, "kubectl", annotate("postlude.dev/" + key), warned}
	}
	raw := func(data []byte, err error) runtime.RawExtension {
		if err != nil {
			t.Fatal(err)
		}
		return runtime.RawExtension{Raw: data}
	}
	for name, w := range writes {
		before := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Name: "web", DeletionTimestamp: new(metav1.Now()), Finalizers: []string{w.finalizer, metav1.FinalizerDeleteDependents},
		}}
		after := before.DeepCopy()
		if w.change != nil {
			w.change(&after.ObjectMeta)
		}
		response := Check(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
			Namespace: "shop", Resource: metav1.GroupVersionResource{Group: "apps", Resource: "deployments"},
			Object: raw(json.Marshal(after)), OldObject: raw(json.Marshal(before)), Options: raw(json.Marshal(metav1.UpdateOptions{FieldManager: w.manager})),
		}})
		got, says := silent, ""
		if !response.Allowed {
			got, says = refused, response.Result.Message
		} else if len(response.Warnings) > 0 {
			got, says = warned, response.Warnings[0]
		}
		if got != w.want || got != silent && !strings.Contains(says, "kubectl wait --for=delete deployments.apps/web --namespace shop") {
			t.Errorf("%s: %s with %q, want %s", name, got, says, w.want)
		}
	}
}
