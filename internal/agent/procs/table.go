//go:build linux

package procs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"postlude.dev/postlude/internal/wire/plan"
)

// Container says how to tell this container's processes from others.
type Container struct {
	// Proc is the /proc file system.
	Proc fs.FS
	// Self is the caller's process.
	Self int
	// Agent is the first argument of every process of the agent.
	Agent string
	// SharedPID is set where other containers, or the host, are in view.
	SharedPID bool
	// Main is the supervised command's process, for a caller that knows it.
	Main int
}

// Table is the application's living processes, oldest first. It holds none of
// the agent's, and none that a step started.
type Table struct {
	// Main is nil once the main process has exited.
	Main *Process
	All  []Process
}

// Scan reads the table.
func (c Container) Scan() (Table, error) {
	isOurs, err := c.membership()
	if err != nil {
		return Table{}, err
	}
	entries, err := fs.ReadDir(c.Proc, ".")
	if err != nil {
		return Table{}, fmt.Errorf("listing /proc: %w", err)
	}
	var members []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || (!isOurs(pid) && !c.supervises(pid)) {
			continue
		}
		if p, err := readProcess(c.Proc, pid); err == nil && !p.hasExited() {
			members = append(members, p)
		}
	}
	return c.arrange(members), nil
}

// supervises recognises a supervisor's child by its parent, since a process
// that has begun to exit shows neither its mounts nor, under cgroup v1, its cgroup.
func (c Container) supervises(pid int) bool {
	if c.Main == 0 {
		return false
	}
	p, err := readStat(c.Proc, pid)
	return err == nil && p.Parent == c.Self
}

// membership tells containers apart by cgroup, which unlike a namespace is
// readable for every user's processes and is not left by nsenter or chroot.
// Where a sandbox shows one cgroup for all, the mount table serves.
func (c Container) membership() (func(pid int) bool, error) {
	if !c.SharedPID {
		return func(int) bool { return true }, nil
	}
	cgroup := func(pid int) string { return readFile(c.Proc, pid, "cgroup") }
	rootMount := func(pid int) string {
		first, _, _ := strings.Cut(readFile(c.Proc, pid, "mountinfo"), "\n")
		return first
	}
	for _, mark := range []func(int) string{cgroup, rootMount} {
		if own := mark(c.Self); own != "" && own != mark(1) {
			return func(pid int) bool { return mark(pid) == own }, nil
		}
	}
	return nil, errors.New("this container's processes cannot be told from the others in its PID namespace")
}

func (c Container) arrange(members []Process) Table {
	byPID := map[int]Process{}
	for _, p := range members {
		byPID[p.PID] = p
	}
	// Start times are coarse, and PIDs wrap, so in a tie a parent comes first.
	depth := func(p Process) int { return len(ancestry(byPID, p)) }
	slices.SortFunc(members, func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(depth(a), depth(b)), cmp.Compare(a.PID, b.PID))
	})
	var table Table
	for _, p := range members {
		if !c.isAgent(p) && !slices.ContainsFunc(ancestry(byPID, p), c.runsSteps) {
			table.All = append(table.All, p)
		}
	}
	// A container lives as long as its first process, so that one is the oldest.
	i := slices.IndexFunc(table.All, func(p Process) bool { return c.Main == 0 || p.PID == c.Main })
	if i >= 0 {
		table.Main = &table.All[i]
	}
	return table
}

// ancestry lists a process and its ancestors within the container.
func ancestry(byPID map[int]Process, p Process) []Process {
	line := []Process{p}
	for len(line) <= len(byPID) { // A table read over time can hold a cycle.
		parent, found := byPID[line[len(line)-1].Parent]
		if !found {
			break
		}
		line = append(line, parent)
	}
	return line
}

func (c Container) isAgent(p Process) bool {
	return p.PID == c.Self || (len(p.Args) > 0 && p.Args[0] == c.Agent)
}

// runsSteps is true of every process of the agent but the supervisor, whose descendants are the application.
func (c Container) runsSteps(p Process) bool {
	return c.isAgent(p) && (len(p.Args) < 2 || p.Args[1] != plan.CommandSupervise)
}

// ChildrenOf lists the direct children of a process.
func (t Table) ChildrenOf(pid int) []Process {
	return t.filter(func(p Process) bool { return p.Parent == pid })
}

// Select lists the processes of a target. It is an error if there is none.
func (t Table) Select(target plan.Target, match string) ([]Process, error) {
	switch {
	case target == plan.TargetAll && len(t.All) > 0:
		return t.All, nil
	case target == plan.TargetMatching:
		return t.matching(match)
	case t.Main == nil:
		return nil, errors.New("the main process has exited")
	case target == plan.TargetProgram:
		return t.programsOf(*t.Main), nil
	case target == plan.TargetChildren:
		if children := t.ChildrenOf(t.Main.PID); len(children) > 0 {
			return children, nil
		}
		return nil, fmt.Errorf("the main process, %s, has no children", t.Main.Program())
	}
	return []Process{*t.Main}, nil
}

// programsOf looks past shells and inits to what they run. It goes no further, since a program stops its own workers.
func (t Table) programsOf(p Process) []Process {
	// A table read over time can hold a cycle, so no process is looked at twice.
	rest := Table{All: t.filter(func(q Process) bool { return q.PID != p.PID })}
	children := rest.ChildrenOf(p.PID)
	if !isLauncher(p) || len(children) == 0 {
		return []Process{p}
	}
	var programs []Process
	for _, child := range children {
		programs = append(programs, rest.programsOf(child)...)
	}
	return programs
}

func (t Table) matching(match string) ([]Process, error) {
	pattern, err := regexp.Compile(match)
	if err != nil {
		return nil, fmt.Errorf("reading stop.match: %w", err)
	}
	found := t.filter(func(p Process) bool { return pattern.MatchString(strings.Join(p.Args, " ")) })
	if len(found) == 0 {
		return nil, fmt.Errorf("no command line matches %q among %s", match, Names(t.All))
	}
	return found, nil
}

func (t Table) filter(keep func(Process) bool) []Process {
	return slices.DeleteFunc(slices.Clone(t.All), func(p Process) bool { return !keep(p) })
}
