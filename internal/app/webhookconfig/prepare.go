package webhookconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/binding"
)

// policiesPerEntry keeps an expression within the API server's limit, however long the names are.
const policiesPerEntry = 300

// delaying holds the policies that have prepare hooks, and for each whether one of those has onFailure: Hold.
type delaying map[types.NamespacedName]bool

func delayingAmong(policies []v1alpha1.TerminationPolicy, now time.Time) delaying {
	found := delaying{}
	for i := range policies {
		if policy := &policies[i]; binding.Delays(policy, now) {
			found[types.NamespacedName{Namespace: policy.Namespace, Name: policy.Name}] = binding.Holds(policy)
		}
	}
	return found
}

// scope narrows one copy of a template to the pods of some policies. The template itself selects no namespace.
type scope struct {
	namespaces *metav1.LabelSelector
	condition  *admissionv1.MatchCondition
}

// scopesOf returns a scope for each copy that a template gets: one that changes nothing, unless the template is for prepare.
func (d delaying) scopesOf(handler string, failsClosed bool) []scope {
	if handler != PathDelayDelete && handler != PathDelayEviction {
		return []scope{{}}
	}
	keys := slices.SortedFunc(maps.Keys(d), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) })
	switch {
	case len(keys) == 0:
		return nil
	case handler == PathDelayEviction: // An eviction does not show its pod's labels.
		return []scope{{namespaces: namespacesOf(keys)}}
	case failsClosed:
		keys = slices.DeleteFunc(keys, func(key types.NamespacedName) bool { return !d[key] })
	}
	var scopes []scope
	for chunk := range slices.Chunk(keys, policiesPerEntry) {
		// A pod that has finished is never held up by an outage. Under one user name, nothing tells its controller from the pod collector.
		const finished = "oldObject.status.phase in ['Succeeded', 'Failed']"
		expression := fmt.Sprintf("%s && !(%s)", hasOneOf(chunk), finished)
		if !failsClosed {
			open := slices.DeleteFunc(slices.Clone(chunk), func(key types.NamespacedName) bool { return d[key] })
			expression = fmt.Sprintf("%s || (%s && %s)", hasOneOf(open), finished, hasOneOf(chunk))
		}
		scopes = append(scopes, scope{namespacesOf(chunk), &admissionv1.MatchCondition{Name: "policy-has-prepare", Expression: expression}})
	}
	return scopes
}

func namespacesOf(sorted []types.NamespacedName) *metav1.LabelSelector {
	var names []string
	for _, key := range sorted {
		names = append(names, key.Namespace)
	}
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: slices.Compact(names)},
	}}
}

// hasOneOf returns an expression that is true of a pod with one of the policies.
func hasOneOf(policies []types.NamespacedName) string {
	if len(policies) == 0 {
		return "false"
	}
	var quoted []string
	for _, key := range policies {
		quoted = append(quoted, strconv.Quote(key.String()))
	}
	return fmt.Sprintf("request.namespace + '/' + oldObject.metadata.labels[%q] in [%s]", v1alpha1.LabelPolicy, strings.Join(quoted, ", "))
}
