package lint

import (
	"maps"
	"slices"
)

// Rule identifies a kind of fault. People write these in annotations, so they never change.
type Rule string

// The rules. docs/lint.md explains each.
const (
	RuleShellKeepsSignal Rule = "shell-keeps-signal"
	RuleShellNoExec      Rule = "shell-no-exec"
	RuleShellTrapWaits   Rule = "shell-trap-waits"
	RuleSplitScript      Rule = "split-script"
	RuleSignalThenSleep  Rule = "hook-signal-then-sleep"
	RuleSignalAndReturn  Rule = "hook-signal-and-return"
	RuleHookTooLong      Rule = "hook-exceeds-grace"
	RuleNeverRuns        Rule = "hook-never-runs"
	RuleMissingProgram   Rule = "hook-missing-program"
	RuleDependency       Rule = "hook-dependency-deleted"
	RuleNoTrafficWait    Rule = "no-traffic-wait"
	RulePolicyMissing    Rule = "policy-missing"
	RulePolicyInvalid    Rule = "policy-invalid"
	RuleTimeouts         Rule = "timeouts-do-not-fit"
	RuleNeedNotCovered   Rule = "need-not-covered"
	RuleForcedReplace    Rule = "teardown-forced-replace"
	RuleUnknownRule      Rule = "unknown-rule"
	RuleUnreadable       Rule = "unreadable-input"
)

var summaries = map[Rule]string{
	RuleShellKeepsSignal: "A shell stays process 1 and drops the stop signal",
	RuleShellNoExec:      "A shell starts the application without exec",
	RuleShellTrapWaits:   "A trap waits for a command in the foreground",
	RuleSplitScript:      "A command is split into arguments wrongly",
	RuleSignalThenSleep:  "A hook signals, then sleeps for a guessed time",
	RuleSignalAndReturn:  "A hook signals and does not wait for the exit",
	RuleHookTooLong:      "A hook needs more than the grace period",
	RuleNeverRuns:        "A hook or a policy's action can never run",
	RuleMissingProgram:   "A hook runs a program that its image lacks",
	RuleDependency:       "A hook needs an object that is deleted with it",
	RuleNoTrafficWait:    "A pod behind a Service does not wait for traffic",
	RulePolicyMissing:    "A pod's label names no policy",
	RulePolicyInvalid:    "A policy would be refused",
	RuleTimeouts:         "A policy's times do not fit the grace period",
	RuleNeedNotCovered:   "An action needs one that does not always run with it",
	RuleForcedReplace:    "A forced replace would run a target's teardown",
	RuleUnknownRule:      "An annotation suppresses a rule that does not exist",
	RuleUnreadable:       "Some input cannot be read",
}

// Rules lists every rule, sorted.
func Rules() []Rule { return slices.Sorted(maps.Keys(summaries)) }

// Summary says in a line what the rule finds. It is empty for what is no rule.
func (r Rule) Summary() string { return summaries[r] }
