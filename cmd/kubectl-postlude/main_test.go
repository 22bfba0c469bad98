package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"postlude.dev/postlude/internal/lint"
)

const asPlugin = "POSTLUDE_TEST_AS_PLUGIN"

// TestMain lets the tests run this binary as the plugin.
func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		main()
	}
	os.Exit(m.Run())
}

// run gives the plugin no kubeconfig.
func run(t *testing.T, dir, input string, args ...string) (stdout, stderr string, exit int) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var out, errOut strings.Builder
	command := exec.CommandContext(t.Context(), self, args...)
	command.Env = []string{asPlugin + "=1", "HOME=" + t.TempDir()}
	command.Dir, command.Stdin, command.Stdout, command.Stderr = dir, strings.NewReader(input), &out, &errOut
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), command.ProcessState.ExitCode()
}

func pod(script string) string {
	return "kind: Pod\nmetadata: {name: \"a\\e[2J\\u009b\"}\nspec:\n  containers:\n  - {name: app, command: [sh, -c, '" + script + "']}\n"
}

func TestExitCodesAndMessages(t *testing.T) {
	for _, tc := range []struct {
		args, input string
		exit        int
		says        string
	}{
		{"lint -f -", pod("exec app"), 0, "Checked 1 object: no findings."},
		{"lint -f -", pod("a; b"), 0, "<stdin>:5: warning [shell-no-exec]"},
		{"lint -f - --strict", pod("a; b"), 1, "0 errors, 1 warning"},
		{"lint -f -", pod("a | b"), 1, `Pod/a\x1b[2J\u009b`},
		{"lint -f - -o json", pod("a | b"), 1, `Pod/a\u001b[2J\u009b`},
		{"lint -f - -o yaml", pod("a | b"), 1, `Pod/a\e[2J\x9B`},
		{"lint -f - -o json", "", 0, `"findings": []`},
		{"lint -f none.yaml", "", 2, "none.yaml: error [unreadable-input]"},
		{"lint --filename= --kubeconfig none", "", 2, "-f is empty"},
		{"lint -f - -o xml", "", 2, "use one of text, json, yaml, sarif"},
		{"lint -f - --image-archive none.tar", "", 2, "reading image archive none.tar"},
		{"why", "", 1, "name one object"},
		{"release", "", 1, "or else pass --all"},
		{"release --all pod/a", "", 1, "or else pass --all"},
		{"delete pod/a --reason x --intention Soon", "", 1, "use one of RestartInPlace"},
		{"drill pod/a --path /slow", "", 1, "need --port"},
		{"--help -n shop", "", 0, "Usage:"},
		{"version", "", 0, "kubectl-postlude dev"},
		{"__complete plan --reason Evi", "", 0, "Eviction"},
	} {
		t.Run(tc.args, func(t *testing.T) {
			t.Parallel()
			stdout, stderr, exit := run(t, t.TempDir(), tc.input, strings.Fields(tc.args)...)
			if all := stdout + stderr; exit != tc.exit || !strings.Contains(all, tc.says) || strings.ContainsAny(all, "\x1b\u009b") {
				t.Errorf("exit %d, want %d and %q, in %q", exit, tc.exit, tc.says, all)
			}
		})
	}
}

func TestABrokenFileDoesNotHideTheOthers(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.yaml": "kind: Pod\nspec: {{ .Values.spec }}\n", "b c.yaml": pod("a | b")} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stdout, _, exit := run(t, dir, "", "lint", "-f", ".", "-o", "json")
	var report lint.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || exit != 2 || len(report.Findings) != 2 {
		t.Fatalf("exit %d, %v:\n%s", exit, err, stdout)
	}
	if first, second := report.Findings[0], report.Findings[1]; first.File != "a.yaml" || first.Line != 2 || second.Rule != lint.RuleShellKeepsSignal {
		t.Errorf("got %+v", report.Findings)
	}

	stdout, _, _ = run(t, dir, "", "lint", "-f", "a.yaml", "b c.yaml", "-o", "sarif")
	for _, want := range []string{`"version": "2.1.0"`, `"ruleId": "shell-keeps-signal"`, `"level": "error"`, `"uri": "b%20c.yaml"`, `"startLine": 5`} {
		if !strings.Contains(stdout, want) {
			t.Errorf("the SARIF log lacks %s:\n%s", want, stdout)
		}
	}
}
