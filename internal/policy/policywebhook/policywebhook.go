// Package policywebhook refuses a policy that is invalid, or that asks for more than its author may do.
package policywebhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/review"
	"postlude.dev/postlude/internal/policy/validate"
)

// PolicyChecker refuses a policy that is invalid, or that would have Postlude
// do something that its author could not. It fails closed. The configuration
// calls it only for a new spec, so it never stands in the way of a finalizer.
type PolicyChecker struct {
	Writer client.Writer
	Mapper meta.RESTMapper
}

// need is one right that a policy's author must have.
type need struct {
	// path is the field that calls for it.
	path            *field.Path
	verb            string
	kind            schema.GroupKind
	namespace, name string
}

// Handle implements [admission.Handler].
func (c PolicyChecker) Handle(ctx context.Context, request admission.Request) admission.Response {
	errs, needs, err := examine(request)
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if len(errs) > 0 {
		invalid := apierrors.NewInvalid(schema.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}, request.Name, errs).Status()
		response := admission.Denied("")
		response.Result = &invalid
		return response
	}
	var refusals []error
	for _, n := range needs {
		refusal, err := c.check(ctx, request.UserInfo, n)
		if err != nil {
			return admission.Errored(http.StatusInternalServerError, fmt.Errorf("checking the author's rights: %w", err))
		}
		if refusal != "" {
			refusals = append(refusals, fmt.Errorf("%s: %s", n.path, refusal))
		}
	}
	if len(refusals) > 0 {
		return admission.Denied(errors.Join(refusals...).Error())
	}
	return admission.Allowed("")
}

func examine(request admission.Request) (field.ErrorList, []need, error) {
	spec, namespace := field.NewPath("spec"), request.Namespace
	needs := []need{{path: spec, verb: "create", kind: schema.GroupKind{Kind: "Pod"}, namespace: namespace}}
	if request.Kind.Kind == v1alpha1.KindTerminationPolicy {
		policy, err := review.Decode[v1alpha1.TerminationPolicy](request.Object)
		if err != nil {
			return nil, nil, err
		}
		return validate.TerminationPolicy(policy.Spec), slices.Concat(needs, needsToKeep(namespace, policy.Spec.Keep)), nil
	}
	policy, err := review.Decode[v1alpha1.TeardownPolicy](request.Object)
	if err != nil {
		return nil, nil, err
	}
	policy.Namespace = namespace
	target := policy.Spec.Target
	for _, verb := range []string{"patch", "delete"} {
		needs = append(needs, need{path: spec.Child("target"), verb: verb, kind: kube.GroupKind(target.APIVersion, target.Kind), namespace: policy.TargetNamespace(), name: target.Name})
	}
	return validate.TeardownPolicy(policy.Spec), slices.Concat(needs, needsToKeep(namespace, policy.Spec.Keep)), nil
}

// needsToKeep leaves the name empty for a selector, which asks for the right on every object of the kind.
func needsToKeep(namespace string, keep []v1alpha1.Keep) []need {
	var needs []need
	for i, entry := range keep {
		needs = append(needs, need{path: field.NewPath("spec", "keep").Index(i), verb: "patch", kind: kube.GroupKind(entry.APIVersion, entry.Kind), namespace: namespace, name: entry.Name})
	}
	return needs
}

// check says why the user may not have what is needed, or returns "".
func (c PolicyChecker) check(ctx context.Context, user authenticationv1.UserInfo, n need) (refusal string, err error) {
	// A kind that is not served yet could become any resource of its group.
	resource, what := "*", fmt.Sprintf("every kind in the group of %s, which the cluster does not serve", n.kind)
	switch mapping, err := c.Mapper.RESTMapping(n.kind); {
	case meta.IsNoMatchError(err):
	case err != nil:
		return "", err
	case mapping.Scope.Name() != meta.RESTScopeNameNamespace:
		return fmt.Sprintf("%s is not a namespaced kind, and a policy can name only those", n.kind), nil
	case n.name != "":
		resource, what = mapping.Resource.Resource, fmt.Sprintf("%s %q", mapping.Resource.GroupResource(), n.name)
	default:
		resource, what = mapping.Resource.Resource, mapping.Resource.GroupResource().String()
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: n.verb, Group: n.kind.Group, Resource: resource, Namespace: n.namespace, Name: n.name},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := c.Writer.Create(ctx, review); err != nil || review.Status.Allowed {
		return "", err
	}
	return fmt.Sprintf("%s may not %s %s in namespace %s, so may not write a policy that does; ask for that right, or have someone who has it write the policy",
		user.Username, n.verb, what, n.namespace), nil
}
