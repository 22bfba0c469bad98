//go:build linux

package procs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
)

type fake struct {
	pid, parent, started int
	cgroup, command      string
}

func stat(pid, parent, started int, name string) string {
	return fmt.Sprintf("%d (%s) S %d%s 1 0 %d 0\n", pid, name, parent, strings.Repeat(" 0", 15), started)
}

func procOf(processes ...fake) fstest.MapFS {
	proc := fstest.MapFS{}
	for _, p := range processes {
		for name, content := range map[string]string{
			"stat": stat(p.pid, p.parent, p.started, "name"), "cgroup": p.cgroup, "cmdline": strings.ReplaceAll(p.command, " ", "\x00"),
		} {
			proc[fmt.Sprint(p.pid, "/", name)] = &fstest.MapFile{Data: []byte(content)}
		}
	}
	return proc
}

func TestUnderHostPIDTargetsAreThisContainersOwn(t *testing.T) {
	c := Container{Self: 50, Agent: "agent", SharedPID: true, Proc: procOf(
		fake{1, 0, 0, "/init", "systemd"},
		fake{800, 1, 5, "/shim", "shim"},
		fake{810, 800, 6, "/other", "nginx"},
		fake{900, 800, 10, "/ours", "agent supervise -- sh"},
		fake{901, 900, 11, "/ours", "sh"},
		fake{20, 901, 11, "/ours", "nginx"}, // PIDs have wrapped.
		fake{21, 20, 12, "/ours", "nginx worker"},
		fake{50, 800, 90, "/ours", "agent prestop"},
		fake{51, 50, 91, "/ours", "nginx -s quit"},
	)}
	table, err := c.Scan()
	if err != nil {
		t.Fatal(err)
	}
	for target, want := range map[plan.Target][]int{
		plan.TargetMain: {901}, plan.TargetChildren: {20}, plan.TargetAll: {901, 20, 21}, plan.TargetMatching: {20, 21},
	} {
		selected, err := table.Select(target, "^nginx")
		if err != nil || !slices.EqualFunc(selected, want, func(p Process, pid int) bool { return p.PID == pid }) {
			t.Errorf("%s: got %s, %v; want %v", target, Names(selected), err, want)
		}
	}
}

func TestTheProgramIsTheSameWhateverLaunchesIt(t *testing.T) {
	for name, tc := range map[string]struct {
		processes []fake
		want      []int
	}{
		"process 1, without its pool": {[]fake{{1, 0, 1, "", "celery"}, {8, 1, 2, "", "celery"}}, []int{1}},
		"process 1, without the command of a job": {
			[]fake{{1, 0, 1, "", "sidekiq"}, {8, 1, 2, "", "sh -c convert"}, {9, 8, 3, "", "convert"}}, []int{1},
		},
		"under a shell": {[]fake{{1, 0, 1, "", "/bin/sh -c celery"}, {7, 1, 2, "", "celery"}, {8, 7, 3, "", "celery"}}, []int{7}},
		"under an init and two shells": {
			[]fake{{1, 0, 1, "", "tini"}, {5, 1, 2, "", "sh"}, {6, 5, 3, "", "bash start.sh"}, {7, 6, 4, "", "celery"}, {8, 7, 5, "", "celery"}}, []int{7},
		},
		"two under one shell":       {[]fake{{1, 0, 1, "", "sh"}, {6, 1, 2, "", "php-fpm"}, {7, 1, 3, "", "nginx"}}, []int{6, 7}},
		"a shell that runs nothing": {[]fake{{1, 0, 1, "", "sh"}}, []int{1}},
		"not a kubectl exec":        {[]fake{{1, 0, 1, "", "sh"}, {7, 1, 2, "", "celery"}, {20, 0, 9, "", "sh"}, {21, 20, 9, "", "top"}}, []int{7}},
		"in a table with a cycle":   {[]fake{{5, 6, 1, "", "sh"}, {6, 5, 2, "", "sh"}, {7, 6, 3, "", "celery"}}, []int{7}},
	} {
		t.Run(name, func(t *testing.T) {
			table, err := Container{Self: 99, Agent: "agent", Proc: procOf(tc.processes...)}.Scan()
			if err != nil {
				t.Fatal(err)
			}
			selected, err := table.Select(plan.TargetProgram, "")
			if err != nil || !slices.EqualFunc(selected, tc.want, func(p Process, pid int) bool { return p.PID == pid }) {
				t.Errorf("got %s, %v; want %v", Names(selected), err, tc.want)
			}
		})
	}
}

func TestADiagnosisKnowsWhetherTheTargetWasTheMainProcess(t *testing.T) {
	c := Container{Self: 99, Agent: "agent", Proc: procOf(fake{1, 0, 1, "", "celery"}, fake{8, 1, 2, "", "celery"})}
	for target, want := range map[plan.Target]string{
		plan.TargetProgram:  "process 1, celery, has no handler for SIGTERM",
		plan.TargetChildren: "only its children were sent SIGTERM; if it is the application, set stop.target: Program",
	} {
		if got := c.Diagnose(&plan.Stop{Target: target}, unix.SIGTERM); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want it to hold %q", target, got, want)
		}
	}
}

func TestASupervisorsChildIsItsOwnWhileItExits(t *testing.T) {
	c := Container{Self: 7, Main: 8, Agent: "agent", SharedPID: true, Proc: procOf(
		fake{1, 0, 0, "/pause", "pause"},
		fake{5, 0, 1, "/", "another container's"},
		fake{7, 0, 2, "/ours", "agent supervise -- sh"},
		fake{9, 7, 3, "/", ""},
		fake{10, 9, 4, "/ours", "task"},
	)}
	table, err := c.Scan()
	if left := table.ChildrenOf(c.Self); err != nil || len(table.All) != 2 || len(left) != 1 || left[0].PID != 9 {
		t.Errorf("got %s, of which the children are %s, and %v", Names(table.All), Names(left), err)
	}
}

func TestNothingIsSelectedWhereContainersCannotBeToldApart(t *testing.T) {
	c := Container{Self: 9, SharedPID: true, Proc: procOf(fake{1, 0, 0, "/", "pause"}, fake{7, 0, 1, "/", "app"}, fake{9, 0, 2, "/", "agent"})}
	if table, err := c.Scan(); err == nil {
		t.Errorf("got %s, want an error", Names(table.All))
	}
}

func FuzzAProcessCannotMisleadByItsName(f *testing.F) {
	f.Add("a) Z 1 (b")
	f.Add("")
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat(name) // It must not panic on anything.
		p, err := parseStat(stat(7, 3, 99, name))
		if err != nil || p.PID != 7 || p.Parent != 3 || p.Started != 99 || p.State != 'S' || p.Name != name {
			t.Errorf("got %+v, %v", p, err)
		}
	})
}
