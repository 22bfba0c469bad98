package validate

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestTerminationPolicy(t *testing.T) {
	waits := func(name, target string) string {
		return "{name: '" + name + "', steps: [{name: s, awaitExit: {container: " + target + "}}]}"
	}
	job := func(more, template string) string {
		return "cleanup: [{name: h, job: {" + more + "podTemplate: {" + template + "}}}]"
	}
	const mounting = "spec: {containers: [{name: c, image: i, volumeMounts: [{name: data, mountPath: /d}]}]}"
	for spec, want := range map[string]string{
		"{}": "",
		"containers: [" + waits("a", "b") + ", " + waits("b", "c") + "]": "",
		"containers: [" + waits("*", "app") + "]":                        "",
		"containers: [" + waits("a", "b") + ", " + waits("b", "a") + "]": "a -> b -> a",
		"containers: [" + waits("a", "b") + ", " + waits("*", "a") + "]": "a -> b -> a",

		"containers: [{name: a, steps: [{name: s, http: {port: 70000}}]}]":                                       "steps[0].http.port",
		"containers: [{name: a, steps: [{name: s, http: {port: '80'}}]}]":                                        "without quotes",
		"containers: [{name: a, steps: [{name: s, http: {port: 80, path: 'http://x/y'}}]}]":                      "not a URL",
		"containers: [{name: a, stop: {match: '(?=x)'}}]":                                                        "RE2",
		"containers: [{name: a, stop: {exec: {command: ['']}}}]":                                                 "name the program",
		"containers: [{name: a, stop: {exec: {command: ['" + strings.Repeat("$", MaxContainerBytes/4) + "']}}}]": "the limit is",

		"deferContainers: [{name: d, container: {image: i, command: [c]}}]":                "",
		"deferContainers: [{name: d, container: {image: i}}]":                              "container.command: Required",
		"deferContainers: [{name: d, container: {image: i, comand: [c]}}]":                 `unknown field "comand"`,
		"deferContainers: [{name: d, container: {image: i, command: c}}]":                  "not a container",
		"deferContainers: [{name: d, container: {image: i, command: [c], lifecycle: {}}}]": "container.lifecycle: Forbidden",

		job("podVolumes: [data], ", mounting): "",
		job("", mounting):                     "nor podVolumes",
		job("", "spec: {}"):                   "needs a container",
		job("podVolumes: [data], ", "metadata: {labels: {postlude.dev/policy: p}}, "+mounting): "remove the label",

		"keep: [{kind: Service, selector: {matchLabels: {'a b': c}}}]": "keep[0].selector",
		"keep: [{apiVersion: apps/v1, kind: Deployment, name: d}]":     "cannot be kept",
	} {
		var policy v1alpha1.TerminationPolicySpec
		if err := yaml.UnmarshalStrict([]byte(spec), &policy); err != nil {
			t.Fatal(err)
		}
		errs := TerminationPolicy(policy)
		if (want == "") != (len(errs) == 0) || (want != "" && !strings.Contains(errs[0].Error(), want)) {
			t.Errorf("%.200s\ngave %v, want %q", spec, errs, want)
		}
	}
}

func TestTeardownPolicyRefusesPodsAsTargets(t *testing.T) {
	if errs := TeardownPolicy(v1alpha1.TeardownPolicySpec{Target: v1alpha1.Target{APIVersion: "v1", Kind: "Pod", Name: "p"}}); len(errs) != 1 {
		t.Errorf("got %v", errs)
	}
}
