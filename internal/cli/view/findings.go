package view

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/lint"
)

// Findings writes a lint report. Each finding starts with FILE:LINE, which editors can follow.
func Findings(s *screen.Screen, report lint.Report) {
	styles := map[lint.Severity]screen.Style{lint.Error: screen.Red, lint.Warning: screen.Yellow, lint.Note: screen.Dim}
	for _, f := range slices.Concat(report.Notes, report.Findings) {
		place := f.File
		if f.Line > 0 {
			place = fmt.Sprintf("%s:%d", f.File, f.Line)
		}
		s.Line(screen.Bold.Of(place+": "), styles[f.Severity].Of(string(f.Severity)), screen.Dim.Of(" ["+string(f.Rule)+"]"))
		s.Hang(screen.Plain.Of("  "), screen.Plain.Of(f.Message))
		s.Hang(screen.Green.Of("  Fix: "), screen.Plain.Of(f.Remedy))
		s.Line()
	}
	summary := "no findings"
	if len(report.Findings) > 0 {
		summary = Count(report.Count(lint.Error), "error") + ", " + Count(report.Count(lint.Warning), "warning")
	}
	if report.Suppressed > 0 {
		summary += fmt.Sprintf(", %d suppressed", report.Suppressed)
	}
	s.Say("Checked %s: %s.", Count(report.Checked, "object"), summary)
}
