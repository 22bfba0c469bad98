//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"postlude.dev/postlude/test/harness"
)

// pluginRun is one run of the built plugin, through kubectl, as if in 80 columns.
type pluginRun struct {
	e              *harness.Env
	args           []string
	stdout, stderr string
	exit           int
}

func pluginCommand(ctx context.Context, e *harness.Env, args ...string) *exec.Cmd {
	command := e.Command(ctx, "kubectl", append([]string{"postlude", args[0], "-n", e.Namespace}, args[1:]...)...)
	command.Env = append(os.Environ(), "COLUMNS=80")
	return command
}

func plugin(e *harness.Env, args ...string) pluginRun {
	e.T.Helper()
	return pluginWithInput(e, "", args...)
}

// pluginWithInput also fails the test on any control character in the output.
func pluginWithInput(e *harness.Env, input string, args ...string) pluginRun {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(e.Ctx, e.Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := pluginCommand(ctx, e, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := command.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			e.T.Fatal(err)
		}
	}
	r := pluginRun{e, args, stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
	e.T.Logf("kubectl postlude %q: exit %d\n%s%s", args, r.exit, r.stdout, r.stderr)
	if strings.ContainsFunc(r.stdout+r.stderr, func(c rune) bool { return c != '\n' && unicode.IsControl(c) }) {
		e.T.Errorf("%q printed a control character: %q", args, r.stdout+r.stderr)
	}
	return r
}

// text is all of the output, with each run of white space as one space.
func (r pluginRun) text() string { return strings.Join(strings.Fields(r.stdout+" "+r.stderr), " ") }

// expect checks the exit code, and that the phrases were printed in this order.
func (r pluginRun) expect(exit int, phrases ...string) pluginRun {
	r.e.T.Helper()
	if r.exit != exit {
		r.e.T.Fatalf("%q exited with %d, want %d", r.args, r.exit, exit)
	}
	rest := r.text()
	for _, phrase := range phrases {
		_, after, found := strings.Cut(rest, phrase)
		if !found {
			r.e.T.Errorf("%q did not print %q in its place", r.args, phrase)
			continue
		}
		rest = after
	}
	return r
}

func (r pluginRun) lacks(phrase string) {
	r.e.T.Helper()
	if strings.Contains(r.text(), phrase) {
		r.e.T.Errorf("%q printed %q", r.args, phrase)
	}
}

func decodeOutput[T any](r pluginRun) T {
	r.e.T.Helper()
	var value T
	r.e.Must(json.Unmarshal([]byte(r.stdout), &value))
	return value
}

// probeTemplate is the metadata and spec of a pod under the policy "p" that runs the probe with these arguments.
func probeTemplate(app string, grace int, args string) string {
	return fmt.Sprintf(`metadata: {name: %[1]s, labels: {app: %[1]s, postlude.dev/policy: p}},
  spec: {terminationGracePeriodSeconds: %d, containers: [{name: app, image: "postlude.test/probe:1", command: [/probe, %s]}]}`, app, grace, args)
}

func applyProbePod(e *harness.Env, name string, grace int, args string) {
	e.Applyf("{apiVersion: v1, kind: Pod, %s}", probeTemplate(name, grace, args))
}

func applyProbeWorkload(e *harness.Env, kind, name string, replicas int) {
	service := ""
	if kind == "StatefulSet" {
		service = "serviceName: none, podManagementPolicy: Parallel,"
	}
	e.Applyf("{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s replicas: %d, selector: {matchLabels: {app: %[2]s}}, template: {%[5]s}}}",
		kind, name, service, replicas, probeTemplate(name, 30, "idle"))
}

func TestPluginLintsLiveWorkloads(t *testing.T) {
	e := harness.New(t)
	e.Apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: loop}
spec:
  replicas: 0
  selector: {matchLabels: {app: loop}}
  template:
    metadata: {labels: {app: loop, postlude.dev/policy: nowhere}}
    spec:
      containers: [{name: app, image: "postlude.test/busybox:1", command: [sh, -c, "while true; do sleep 1; done"]}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
`)
	e.Policy("p", "{}")
	applyProbeWorkload(e, "Deployment", "web", 0)

	plugin(e, "lint").expect(1, "deployment/loop: error [policy-missing]", "[shell-keeps-signal]", "deployment/web: warning [no-traffic-wait]", "Checked 3 objects")
	plugin(e, "lint", "deploy/web").expect(0, "no-traffic-wait").lacks("loop")
	e.Policy("p", "containers: [{name: app, steps: [{name: quiet, awaitQuiet: {port: 80}}]}]")
	plugin(e, "lint", "deploy/web").expect(0, "no findings")
	plugin(e, "lint", "deploy/nothing").expect(2, "not found in namespace")
}

func TestPluginLooksForAHooksProgramInTheImage(t *testing.T) {
	e := harness.New(t)
	const pod = `{kind: Pod, apiVersion: v1, metadata: {name: dns}, spec: {containers: [
  {name: dns, image: "postlude.local/postlude:dev", lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}}]}}`
	pluginWithInput(e, pod, "lint", "-f", "-").expect(0, "note [hook-missing-program]", "whose contents are not known", "no findings")
	pluginWithInput(e, pod, "lint", "-f", "-", "--image-archive", "dist/postlude.tar").expect(1, "error [hook-missing-program]", "does not have")
}

func TestPluginCompletesThroughKubectl(t *testing.T) {
	e := harness.New(t)
	applyProbeWorkload(e, "Deployment", "web", 0)
	dir := t.TempDir()
	e.Must(os.Symlink(filepath.Join(e.Root, "bin", "kubectl-postlude"), filepath.Join(dir, "kubectl_complete-postlude")))
	for want, typed := range map[string][]string{
		"deploy/web\n": {"plan", "-n", e.Namespace, "deploy/"},
		"ScaleDown\n":  {"plan", "--reason", "Scale"},
		e.Namespace:    {"list", "-n", e.Namespace[:5]},
	} {
		offered := e.Run("env", append([]string{"PATH=" + dir + ":" + os.Getenv("PATH"), "kubectl", "__complete", "postlude"}, typed...)...)
		if !strings.Contains(offered, want) {
			t.Errorf("after %q, kubectl offered %q, want %q", typed, offered, want)
		}
	}
	plugin(e, "version").expect(0, "kubectl-postlude ")
}
