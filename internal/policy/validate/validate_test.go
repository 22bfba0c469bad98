package validate

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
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

		"prepare: [{name: h, http: {pod: {port: admin}}, undo: {http: {pod: {port: 0}}}}]":                                           "undo.http.pod.port",
		"prepare: [{name: h, when: {reasons: [Deletion, NodeLost]}, awaitReplacement: {}}]":                                          "no removal that can be delayed",
		"prepare: [{name: h, when: {reasons: [Deletion, Eviction]}, awaitReplacement: {}}]":                                          "",
		"prepare: [{name: h, when: {reasons: [Update], exceptReasons: [Update]}, awaitReplacement: {}}]":                             "no removal that can be delayed",
		"prepare: [{name: h, awaitNodePods: {selector: {matchLabels: {'a b': c}}}}]":                                                 "awaitNodePods.selector",
		"prepare: [{name: h, job: {placement: EachNode, podTemplate: {spec: {containers: [{name: c, image: i}]}}}}]":                 "use SameNode",
		"prepare: [{name: h, needs: [later], http: {pod: {port: 80}}}, {name: later, awaitReplacement: {}}]":                         "prepare[0].needs[0]",
		"{prepare: [{name: h, http: {pod: {port: 80}}}], containers: [{name: a, steps: [{name: s, needs: [h], http: {port: 80}}]}]}": "",

		"keep: [{kind: Service, selector: {matchLabels: {'a b': c}}}]": "keep[0].selector",
		"keep: [{apiVersion: apps/v1, kind: Deployment, name: d}]":     "cannot be kept",
		"keep: [{kind: Service, selector: {}}]":                        "keep[0].selector: Required value: an empty selector",
	} {
		expectFirst(t, TerminationPolicy, spec, want)
	}
}

func TestNeedsNameEarlierActions(t *testing.T) {
	step := func(name, more string) string { return "{name: " + name + ", exec: {command: [c]}, " + more + "}" }
	deferred := func(name, more string) string {
		return "{name: " + name + ", container: {image: i, command: [c]}, " + more + "}"
	}
	steps := func(container string, steps ...string) string {
		return "{name: '" + container + "', steps: [" + strings.Join(steps, ", ") + "]}"
	}
	leaves := "containers: [" + steps("db", step("leave", "")) + ", " + steps("*", step("flush", ""), step("leave", "")) + "]\n"
	for name, tc := range map[string]struct{ spec, want string }{
		"a step names an earlier step or wait": {
			"containers: [" + steps("*", "{name: nap, sleep: 1s}", step("a", "needs: []"), step("b", "needs: [a, nap]")) + "]", "",
		},
		"a step names itself": {
			"containers: [" + steps("db", step("a", "needs: [a]")) + "]",
			`spec.containers[0].steps[0].needs[0]: Invalid value: "a": must name a prepare hook or an earlier step of the same container, and there is none`,
		},
		"a step names a later one": {
			"containers: [" + steps("db", step("a", ""), step("b", "needs: [a, c]"), step("c", "")) + "]",
			`steps[1].needs[1]: Invalid value: "c": must name a prepare hook or an earlier step of the same container: one of a`,
		},
		"a step names one of another container": {
			"containers: [" + steps("db", step("a", "")) + ", " + steps("proxy", step("b", "needs: [a]")) + "]", "spec.containers[1].steps[0].needs[0]",
		},
		"a deferred container names steps and an earlier deferred container": {
			leaves + "deferContainers: [" + deferred("a", "") + ", " + deferred("b", "needs: [leave, flush, a]") + "]", "",
		},
		"a deferred container names a hook": {
			leaves + "deferContainers: [" + deferred("a", "needs: [h]") + "]\ncleanup: [{name: h}]",
			`spec.deferContainers[0].needs[0]: Invalid value: "h": must name an earlier action of the policy: one of leave, flush`,
		},
		"a hook names one of each": {
			leaves + "deferContainers: [" + deferred("a", "") + "]\ncleanup: [{name: h}, {name: wipe, needs: [leave, a, h]}]", "",
		},
		"a hook misspells a name": {leaves + "cleanup: [{name: wipe, needs: [laeve]}]", "spec.cleanup[0].needs[0]"},
		"a name is given twice":   {leaves + "cleanup: [{name: wipe, needs: [leave, leave]}]", `spec.cleanup[0].needs[1]: Duplicate value: "leave"`},
	} {
		t.Run(name, func(t *testing.T) { expectFirst(t, TerminationPolicy, tc.spec, tc.want) })
	}
}

func TestTeardownPolicy(t *testing.T) {
	const target = "target: {apiVersion: apps/v1, kind: Deployment, name: d}\n"
	selecting := func(selector string) string {
		return "target: {apiVersion: apps/v1, kind: Deployment, selector: " + selector + "}"
	}
	const empty = "selector: Required value: an empty selector matches every object"
	for spec, want := range map[string]string{
		"target: {apiVersion: v1, kind: Pod, name: p}": "use a TerminationPolicy",

		selecting("{matchLabels: {a: b}}"):                            "",
		selecting("{matchExpressions: [{key: a, operator: Exists}]}"): "",
		selecting("{}"): "spec.target." + empty,
		selecting("{matchLabels: {}, matchExpressions: []}"):            "spec.target." + empty,
		target + "keep: [{kind: Service, selector: {matchLabels: {}}}]": "spec.keep[0]." + empty,

		target + "before: [{name: a}]\nafter: [{name: b, needs: []}, {name: c, needs: [a, b]}]": "",
		target + "before: [{name: a, needs: [b]}]\nafter: [{name: b}]":                          "spec.before[0].needs[0]",
		target + "before: [{name: a}]\nafter: [{name: b, needs: [c]}, {name: c}]":               `spec.after[0].needs[0]: Invalid value: "c": must name an earlier action of the policy: one of a`,
	} {
		expectFirst(t, TeardownPolicy, spec, want)
	}
}

// expectFirst checks that the first error has these words, or that there is none if want is empty.
func expectFirst[S any](t *testing.T, check func(S) field.ErrorList, spec, want string) {
	t.Helper()
	var policy S
	if err := yaml.UnmarshalStrict([]byte(spec), &policy); err != nil {
		t.Fatal(err)
	}
	errs := check(policy)
	if (want == "") != (len(errs) == 0) || (want != "" && !strings.Contains(errs[0].Error(), want)) {
		t.Errorf("%.200s\ngave %v, want %q", spec, errs, want)
	}
}
