//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"postlude.dev/postlude/internal/lint"
	"postlude.dev/postlude/test/harness"
)

func TestPluginLintRefusesJustWhatTheServerDoes(t *testing.T) {
	e := harness.New(t)
	policy := func(rest string) string {
		// An older kubectl takes a file that begins with a brace for JSON.
		return "---\n{apiVersion: postlude.dev/v1alpha1, kind: TerminationPolicy, metadata: {name: p}, " + rest + "}"
	}
	cluster := func(fields string) string {
		return strings.Replace(policy("spec: {"+fields+"}"), "kind: ", "kind: Cluster", 1)
	}
	step := func(fields string) string {
		return policy("spec: {containers: [{name: app, steps: [{name: s, " + fields + "}]}]}")
	}
	manifests := map[string]string{
		"no spec":                  policy(""),
		"nulls":                    policy("spec: {cleanup: null, recordTTL: null}"),
		"a status":                 policy("status: {currentPods: 3}"),
		"days":                     policy("spec: {recordTTL: 7d}"),
		"hours":                    policy("spec: {recordTTL: 168h}"),
		"a number for a duration":  policy("spec: {recordTTL: 60}"),
		"a field beside spec":      policy("containers: []"),
		"a capital in the name":    strings.Replace(policy(""), "name: p", "name: Web", 1),
		"a label that is no text":  strings.Replace(policy(""), "name: p", "name: p, labels: {on: call, a: true}", 1),
		"another version":          strings.Replace(policy(""), "v1alpha1", "v1", 1),
		"a signal in lower case":   step("signal: quit"),
		"a misspelt signal":        step("signal: SIGQIUT"),
		"a rule on a default":      step("awaitQuiet: {min: 10s}"),
		"a port by name":           step("http: {port: admin}"),
		"a port out of range":      step("http: {port: 70000}"),
		"a need of nothing":        step("exec: {command: [x]}, needs: []"),
		"a need that is not there": step("exec: {command: [x]}, needs: [other]"),
		"a deferred container":     policy("spec: {deferContainers: [{name: d, container: {image: i, command: [x]}}]}"),
		"one with no command":      policy("spec: {deferContainers: [{name: d, container: {image: i}}]}"),
		"one with a bad port":      policy("spec: {deferContainers: [{name: d, container: {image: i, command: [x], ports: [{containerPort: 0}]}}]}"),
		"a Job with a typo":        policy("spec: {cleanup: [{name: h, job: {podTemplate: {spec: {containers: [{name: c, imag: i}]}}}}]}"),
		"a prepare hook":           policy("spec: {prepare: [{name: h, http: {pod: {port: 80}}}]}"),
		"one that cannot delay":    policy("spec: {prepare: [{name: h, when: {reasons: [NodeLost]}, http: {pod: {port: 80}}}]}"),
		"a selector":               policy("spec: {selector: {matchLabels: {app: web}}, minGracePeriod: 2m, record: Problems}"),
		"a bad operator":           policy("spec: {selector: {matchExpressions: [{key: a, operator: Like}]}}"),
		"a local hookNamespace":    policy("spec: {hookNamespace: default}"),
		"a cluster policy":         cluster("namespaceSelector: {matchLabels: {a: b}}"),
		"one for no namespaces":    cluster("selector: {}"),
		"one that keeps":           cluster("namespaceSelector: {}, keep: [{kind: Service, name: s}]"),
		"outcomes for a step":      step("sleep: 1s, when: {outcomes: [Crashed]}"),
		"an empty selector":        policy("spec: {keep: [{kind: Service, selector: {}}]}"),
	}
	for name, refused := range policiesThatTheSchemaRefuses() {
		manifests[name] = refused.manifest
	}
	dir := t.TempDir()
	for name, manifest := range manifests {
		e.Must(os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(manifest), 0o644))
	}

	report := decodeOutput[lint.Report](plugin(e, "lint", "-f", dir, "-o", "json").expect(1))
	refusals := dryRunEach(e, dir)
	accepted := 0
	for name := range manifests {
		file := filepath.Join(dir, name+".yaml")
		byLint := slices.ContainsFunc(report.Findings, func(f lint.Finding) bool { return f.File == file && f.Rule == lint.RulePolicyInvalid })
		byServer := strings.Contains(refusals, `"`+file+`"`)
		if byLint != byServer {
			t.Errorf("%s: refused by lint: %t, and by the server: %t", name, byLint, byServer)
		}
		if !byServer {
			accepted++
		}
	}
	if accepted < 8 {
		t.Errorf("the server took only %d of the policies, so agreeing with it proves little", accepted)
	}
}

// dryRunEach returns what kubectl says of the files that the server refuses. With several, it names the file of each.
func dryRunEach(e *harness.Env, dir string) string {
	out, err := e.TryKubectl("create", "--dry-run=server", "-f", dir)
	if err == nil {
		e.T.Fatal("the server refused nothing")
	}
	e.T.Log(out, err)
	return out + err.Error()
}
