package lint

import (
	"maps"
	"slices"
)

// Rule identifies a kind of fault. People write these in annotations, so they never change.
type Rule string

// The rules. docs/lint.md explains each.
var (
	RuleShellKeepsSignal = newRule("shell-keeps-signal", "A shell stays process 1 and drops the stop signal")
	RuleShellNoExec      = newRule("shell-no-exec", "A shell starts the application without exec")
	RuleShellTrapWaits   = newRule("shell-trap-waits", "A trap waits for a command in the foreground")
	RuleSplitScript      = newRule("split-script", "A command is split into arguments wrongly")
	RuleSignalThenSleep  = newRule("hook-signal-then-sleep", "A hook signals, then sleeps for a guessed time")
	RuleSignalAndReturn  = newRule("hook-signal-and-return", "A hook signals and does not wait for the exit")
	RuleHookTooLong      = newRule("hook-exceeds-grace", "A hook needs more than the grace period")
	RuleNeverRuns        = newRule("hook-never-runs", "A hook or a policy's action can never run")
	RuleMissingProgram   = newRule("hook-missing-program", "A hook runs a program that its image lacks")
	RuleDependency       = newRule("hook-dependency-deleted", "A hook needs an object that is deleted with it")
	RuleNoTrafficWait    = newRule("no-traffic-wait", "A pod behind a Service does not wait for traffic")
	RulePolicyMissing    = newRule("policy-missing", "A pod's label names no policy")
	RulePolicyInvalid    = newRule("policy-invalid", "A policy would be refused")
	RuleTimeouts         = newRule("timeouts-do-not-fit", "A policy's times do not fit the grace period")
	RuleNeedNotCovered   = newRule("need-not-covered", "An action needs one that does not always run with it")
	RuleForcedReplace    = newRule("teardown-forced-replace", "A forced replace would run a target's teardown")
	RuleUnknownRule      = newRule("unknown-rule", "An annotation suppresses a rule that does not exist")
	RuleUnreadable       = newRule("unreadable-input", "Some input cannot be read")
)

// summaries is filled only by the declarations above.
var summaries = map[Rule]string{}

func newRule(id Rule, summary string) Rule {
	summaries[id] = summary
	return id
}

// Rules lists every rule, sorted.
func Rules() []Rule { return slices.Sorted(maps.Keys(summaries)) }

// Summary says in a line what the rule finds. It is empty for what is no rule.
func (r Rule) Summary() string { return summaries[r] }
