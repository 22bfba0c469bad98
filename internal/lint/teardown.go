package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/lint/manifest"
)

const (
	argoSyncOptions = "argocd.argoproj.io/sync-options"
	fluxForce       = "kustomize.toolkit.fluxcd.io/force"
)

// checkTargets finds a teardown's targets that a GitOps tool updates by deleting them.
func (c *checker) checkTargets(p *policy, objects []*manifest.Object) {
	if len(p.teardown.Before)+len(p.teardown.After) == 0 {
		return
	}
	for _, object := range objects {
		mark, line := forceMark(object)
		if mark == "" || !p.targets(object) || object.Annotations[v1alpha1.AnnotationSkip] == "true" {
			continue
		}
		target := newSource(object, podTemplate(object))
		target.ignored = append(target.ignored, p.ignored...)
		c.add(target.at(line, ""), RuleForcedReplace, Warning,
			fmt.Sprintf("%s can delete it and create it again. %s cannot tell that from an uninstall, so its hooks would run on an update.", mark, p),
			fmt.Sprintf("Remove that mark, or annotate the live object with %s=true before each replace.", v1alpha1.AnnotationSkip))
	}
}

func (p *policy) targets(object *manifest.Object) bool {
	target := p.teardown.Target
	return kube.GroupKind(target.APIVersion, target.Kind) == kube.GroupKind(object.APIVersion, object.Kind) &&
		sameNamespace(cmp.Or(target.Namespace, p.Namespace), object.Namespace) && kube.Selects(target.Name, target.Selector, object)
}

// forceMark names the mark that asks for a forced replace and gives its line, or returns "".
func forceMark(object *manifest.Object) (mark string, line int) {
	if hasSyncOption(object, "Force=true") {
		return "with the sync option Force=true, Argo CD", object.Root.Line("metadata", "annotations", argoSyncOptions)
	}
	for _, field := range []string{"annotations", "labels"} {
		if strings.EqualFold(object.Root.Get("metadata", field, fluxForce).Text(), "enabled") {
			return "with " + fluxForce + ", Flux", object.Root.Line("metadata", field, fluxForce)
		}
	}
	return "", 0
}

func hasSyncOption(object *manifest.Object, option string) bool {
	return slices.ContainsFunc(strings.Split(object.Annotations[argoSyncOptions], ","), func(item string) bool { return strings.TrimSpace(item) == option })
}
