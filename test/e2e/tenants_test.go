//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// asTenant binds a cluster role to the user in the test's namespace, and returns that user's view.
func asTenant(e *harness.Env, user, role string) *harness.Env {
	e.T.Helper()
	e.Kubectl("create", "rolebinding", user, "--clusterrole", role, "--user", user)
	awaitRight(e, user, "get terminationpolicies.postlude.dev")
	config, cluster, tenant := rest.CopyConfig(e.Config), *e.Cluster, e.In(e.Namespace)
	config.Impersonate.UserName = user
	var err error
	cluster.Client, err = client.New(config, client.Options{Scheme: e.Client.Scheme(), Mapper: e.Client.RESTMapper()})
	e.Must(err)
	tenant.Cluster = &cluster
	return tenant
}

// hasRight takes a right as "VERB RESOURCE[/SUBRESOURCE][.GROUP] [NAME]".
func hasRight(e *harness.Env, user, right string) bool {
	e.T.Helper()
	words := append(strings.Fields(right), "")
	resource, group, _ := strings.Cut(words[1], ".")
	resource, subresource, _ := strings.Cut(resource, "/")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: e.Namespace, Verb: words[0], Group: group, Resource: resource, Subresource: subresource, Name: words[2],
		},
	}}
	e.Must(e.Client.Create(e.Ctx, review))
	return review.Status.Allowed
}

func awaitRight(e *harness.Env, user, right string) {
	e.T.Helper()
	e.Eventually(user+" to be allowed to "+right, func() error {
		if !hasRight(e, user, right) {
			return fmt.Errorf("%s is not", user)
		}
		return nil
	})
}

func policyManifest(kind, spec string) string {
	return fmt.Sprintf("apiVersion: postlude.dev/v1alpha1\nkind: %s\nmetadata: {name: p}\nspec: {%s}", kind, spec)
}

func TestTenantGainsNoPowerThroughAPolicy(t *testing.T) {
	e := harness.New(t)
	other, tenant := e.Another(), asTenant(e, "tenant", "postlude-edit")
	grant := func(in *harness.Env, verb, resource, name string) {
		role := strings.ReplaceAll(verb+"-"+resource, ".", "-")
		args := []string{"create", "role", role, "--verb", verb, "--resource", resource}
		if name != "" {
			args = append(args, "--resource-name", name)
		}
		in.Kubectl(args...)
		in.Kubectl("create", "rolebinding", role, "--role", role, "--user", "tenant")
		awaitRight(in, "tenant", verb+" "+resource+" "+name)
	}
	pods := func(spec string) error { return tenant.TryApply(policyManifest("TerminationPolicy", spec)) }
	teardown := func(target string) error {
		return tenant.TryApply(policyManifest("TeardownPolicy", "target: {apiVersion: apps/v1, kind: Deployment, "+target+"}"))
	}
	elsewhere := "namespace: " + other.Namespace + ", "

	expectRefusal(e, "without pods", pods(""), "tenant may not create pods")
	expectRefusal(e, "a teardown without pods", teardown("name: web"), "tenant may not create pods")
	e.Policy("p", "")
	expectRefusal(e, "changing another's policy", pods("recordTTL: 1h"), "tenant may not create pods")
	tenant.Patch(e.AwaitPolicy("p"), "metadata: {labels: {needs: no-check}}")

	grant(e, "create", "pods", "")
	e.Must(pods("recordTTL: 1h"))
	expectRefusal(e, "keeping", pods("keep: [{kind: ConfigMap, name: c}]"), "spec.keep[0]", `may not patch configmaps "c"`)
	grant(e, "patch", "configmaps", "c")
	e.Must(pods("keep: [{kind: ConfigMap, name: c}]"))
	expectRefusal(e, "keeping by selector", pods("keep: [{kind: ConfigMap, selector: {matchLabels: {app: web}}}]"), "may not patch configmaps in")

	grant(e, "patch", "deployments.apps", "")
	expectRefusal(e, "a target without delete", teardown("name: web"), "spec.target", "may not delete")
	grant(e, "delete", "deployments.apps", "")
	e.Must(teardown("selector: {matchLabels: {app: web}}"))
	expectRefusal(e, "another namespace", teardown(elsewhere+"name: web"), "may not patch", other.Namespace)
	grant(other, "patch", "deployments.apps", "web")
	grant(other, "delete", "deployments.apps", "web")
	e.Must(teardown(elsewhere + "name: web"))
	expectRefusal(e, "all of another namespace", teardown(elsewhere+"selector: {matchLabels: {app: web}}"), "may not patch", other.Namespace)
}

func TestRolesAggregateIntoViewAndEdit(t *testing.T) {
	e := harness.New(t)
	for role, want := range map[string][]string{
		"view":  {"list terminationpolicies", "list teardownpolicies", "list terminations"},
		"edit":  {"list terminationpolicies", "list teardownpolicies", "list terminations", "create terminationpolicies", "create teardownpolicies"},
		"admin": {"list terminationpolicies", "list teardownpolicies", "list terminations", "create terminationpolicies", "create teardownpolicies"},
	} {
		asTenant(e, role, role)
		for _, right := range []string{"list terminationpolicies", "list teardownpolicies", "list terminations", "create terminationpolicies",
			"create teardownpolicies", "create terminations", "patch terminations", "update terminationpolicies/status"} {
			if got := hasRight(e, role, right+".postlude.dev"); got != slices.Contains(want, right) {
				t.Errorf("%s may %s: %t", role, right, got)
			}
		}
		if !hasRight(e, role, "get pods/log") {
			t.Errorf("%s may read the output of hooks, but no logs", role)
		}
	}
}

func TestControllerHasLeastPrivilege(t *testing.T) {
	e := harness.New(t)
	const controller = "system:serviceaccount:" + harness.SystemNamespace + ":postlude"
	system := e.In(harness.SystemNamespace)
	if !hasRight(system, controller, "get secrets postlude-certs") {
		t.Fatal("the controller may not read its own Secret, so this asks about the wrong user")
	}
	for _, in := range []*harness.Env{e, system} {
		for _, right := range []string{
			"get secrets other", "list secrets", "watch secrets", "create pods/exec", "get pods/exec",
			"create pods/attach", "create pods/portforward", "patch pods/ephemeralcontainers", "create serviceaccounts/token",
			"impersonate users", "get nodes/proxy", "patch nodes", "escalate roles.rbac.authorization.k8s.io",
			"bind clusterroles.rbac.authorization.k8s.io", "patch mutatingwebhookconfigurations.admissionregistration.k8s.io other",
		} {
			if hasRight(in, controller, right) {
				t.Errorf("the controller may %s in %s", right, in.Namespace)
			}
		}
	}
	if hasRight(e, controller, "create pods") {
		t.Error("the controller may create pods outside its own namespace")
	}
	clusterRole, role := &rbacv1.ClusterRole{}, &rbacv1.Role{}
	e.In("").Get("postlude", clusterRole)
	system.Get("postlude", role)
	for _, rule := range slices.Concat(clusterRole.Rules, role.Rules) {
		if strings.Contains(fmt.Sprint(rule.Verbs, rule.APIGroups, rule.Resources, rule.NonResourceURLs), "*") {
			t.Errorf("a rule has a wildcard: %v", rule)
		}
	}
}

func TestHandMadeRecordStartsNothingThatNoPolicyNamed(t *testing.T) {
	e := harness.New(t)
	other := e.Another()
	s := other.Sink()
	other.Policy("p", "cleanup: ["+sinkHook("foreign")+", "+shellHook("job", "true")+"]")
	foreign := other.AwaitPolicy("p")
	own := e.Sink()
	e.Policy("p", cleanupToSink)

	// One record is of a pod that never was, and the other is waiting for a real one. Both point at the other namespace's policy.
	pod := createUnscheduled(e, "p", "real")
	imagined := podUnder(other, "p", "imagined")
	imagined.UID = pod.UID + "-imagined"
	for _, subject := range []podrecord.Ref{podrecord.RefOf(pod), podrecord.RefOf(imagined)} {
		record := podrecord.Blank(subject, "")
		record.Spec.PolicyRef = v1alpha1.PolicyReference{
			Kind: v1alpha1.KindTerminationPolicy, Namespace: other.Namespace, Name: "p", UID: foreign.UID, Generation: foreign.Generation,
		}
		record.Status = v1alpha1.TerminationStatus{
			Phase: v1alpha1.PhaseCleaningUp, Notice: v1alpha1.Notice{Reason: "ScaleDown", Intention: "NoRestart", ID: string(subject.UID)},
			Actions: []v1alpha1.Action{{Name: "job", Stage: v1alpha1.StageCleanup, Result: v1alpha1.ResultPending}},
		}
		e.Must(e.Client.Create(e.Ctx, record))
	}
	e.Delete(pod)
	for _, record := range []*v1alpha1.Termination{e.AwaitRecord(pod), e.AwaitRecord(imagined)} {
		if action := e.Action(record, "job"); action.Attempts > 0 {
			t.Errorf("the Job was started for %s", record.Spec.Subject.Name)
		}
	}
	expectCalls(e, own, "/cleanup", 1)
	expectCalls(other, s, "", 0)
}

func TestEditedAnnotationsStartNothingThatNoPolicyNamed(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Policy("p", "cleanup: ["+sinkHook("named")+", "+sinkHook("guarded", "when: {reasons: [ScaleDown]}")+"]")
	pod := createUnscheduled(e, "p", "app")
	stamp, err := plan.Stamp{
		Version: plan.Version, UID: string(pod.UID), At: time.Now(), PolicyGeneration: 99,
		Reason: notice.ReasonScaleDown, Intention: notice.IntentionNoRestart,
	}.Encode()
	e.Must(err)
	e.Patch(pod, fmt.Sprintf("metadata: {annotations: {%s: %q, %s: '[{', %s: other, %s: again}}",
		v1alpha1.AnnotationStamp, stamp, v1alpha1.AnnotationOwners, v1alpha1.AnnotationInjected, v1alpha1.AnnotationRetry))
	e.Delete(pod)
	e.ExpectAction(e.AwaitRecord(pod), "guarded", v1alpha1.ResultSkipped)
	expectCalls(e, s, "/named", 1)
	expectCalls(e, s, "", 1)
	var jobs batchv1.JobList
	if e.Must(e.Client.List(e.Ctx, &jobs, client.InNamespace(e.Namespace))); len(jobs.Items) > 0 {
		t.Errorf("Job %s was started", jobs.Items[0].Name)
	}
}

func TestExtraKindIsKept(t *testing.T) {
	e := harness.New(t)
	e.Apply(strings.NewReplacer("Widget", "Gadget", "widget", "gadget").Replace(widgetDefinition))
	e.Kubectl("wait", "--for", "condition=Established", "crd/gadgets.postlude.test")
	e.Apply("apiVersion: postlude.test/v1\nkind: Gadget\nmetadata: {name: g}")
	gadget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "postlude.test/v1", "kind": "Gadget"}}
	e.Get("g", gadget)
	e.Policy("p", "keep: [{apiVersion: postlude.test/v1, kind: Gadget, name: g}]")
	e.Apply(webManifest(lingeringServer, v1alpha1.LabelPolicy+": p"))
	pod := e.AwaitPods("app=web", 1)[0]

	e.Kubectl("delete", "deployment/web", "gadget/g", "--wait=false")
	awaitTerminating(e, pod)
	e.Consistently("the Gadget to stay", 3*time.Second, func() error { return e.TryGet("g", gadget) })
	letGo(e, pod)
	e.AwaitGone(gadget)
}
