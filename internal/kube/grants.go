// Package kube holds what several parts need to know about Kubernetes itself.
package kube

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Grants lists the kinds that the chart gives Postlude the right to put finalizers on.
type Grants struct {
	// Extra is the chart's extraKinds. Each can be a target and can be kept.
	Extra []schema.GroupKind
}

// Targets lists the kinds that a TeardownPolicy can target.
func (g Grants) Targets() []schema.GroupKind {
	return append(append(WorkloadKinds(), schema.GroupKind{Kind: "Service"}), g.Extra...)
}

// Keepable lists the kinds that a policy can keep.
func (g Grants) Keepable() []schema.GroupKind {
	return append([]schema.GroupKind{{Kind: "Service"}, {Kind: "ConfigMap"}, {Kind: "ServiceAccount"}}, g.Extra...)
}

// All lists the kinds that can be targeted or kept.
func (g Grants) All() []schema.GroupKind {
	targets := g.Targets()
	return append(targets, slices.DeleteFunc(g.Keepable(), func(kind schema.GroupKind) bool { return slices.Contains(targets, kind) })...)
}

// ParseGrants reads kinds written as Kind.group, or Kind for the core group.
func ParseGrants(kinds []string) (Grants, error) {
	var grants Grants
	for _, text := range kinds {
		kind := schema.ParseGroupKind(text)
		if kind.Kind == "" || strings.ContainsAny(text, "/* ") {
			return Grants{}, fmt.Errorf("%q is not a kind; write Kind.group, such as Rollout.argoproj.io", text)
		}
		grants.Extra = append(grants.Extra, kind)
	}
	return grants, nil
}
