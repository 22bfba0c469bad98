//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// row is one line of the table that is printed at the end.
type row struct {
	measure, figure, plain, target string
	holds                          bool
	// note gives what helps to explain the figure. It is printed below the table.
	note string
}

var table []row

// report adds a row, and fails the test if its target is missed.
func report(t *testing.T, r row) {
	t.Helper()
	table = append(table, r)
	t.Logf("%s: %s. %s", r.measure, r.figure, r.note)
	if !r.holds && !testing.Short() {
		t.Errorf("the target is %s", r.target)
	}
}

func TestMain(m *testing.M) {
	code := m.Run()
	if len(table) > 0 {
		fmt.Printf("\n%s\n%s, %d cores\n\n", render(table), processor(), runtime.NumCPU())
	}
	os.Exit(code)
}

func render(rows []row) string {
	var lines, notes strings.Builder
	lines.WriteString("| Measure | Postlude | Plain | Target | Holds |\n|---|---|---|---|---|\n")
	for _, r := range rows {
		verdict := "**no**"
		if testing.Short() {
			verdict = "not judged"
		} else if r.holds {
			verdict = "yes"
		}
		fmt.Fprintf(&lines, "| %s | %s | %s | %s | %s |\n", r.measure, r.figure, r.plain, r.target, verdict)
		if r.note != "" {
			fmt.Fprintf(&notes, "- %s: %s.\n", r.measure, r.note)
		}
	}
	return lines.String() + "\n" + notes.String()
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has it.
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return runtime.GOARCH
}

// size picks a count. With -short, the benchmarks only show that they work.
func size(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// shared is an experiment that several rows draw on. The first test that asks for it runs it.
type shared[T any] struct {
	run    func(*testing.T) T
	result T
	ran    bool
	ok     bool
}

func (s *shared[T]) get(t *testing.T) T {
	t.Helper()
	if !s.ran {
		s.ran, s.ok = true, t.Run("experiment", func(t *testing.T) { s.result = s.run(t) })
	}
	if !s.ok {
		t.Fatal("the experiment behind this row failed")
	}
	return s.result
}

// quantile goes by nearest rank.
func quantile[N time.Duration | float64](values []N, q float64) N {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

func median[N time.Duration | float64](values []N) N { return quantile(values, 0.5) }

func medianOf[T any, N time.Duration | float64](runs []T, figure func(T) N) N {
	values := make([]N, len(runs))
	for i, run := range runs {
		values[i] = figure(run)
	}
	return median(values)
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

const mib = 1 << 20

func mebibytes(bytes float64) string { return fmt.Sprintf("%.1f MiB", bytes/mib) }
