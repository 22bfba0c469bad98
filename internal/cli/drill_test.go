package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestADrillTakesNoPodThatIsPreparing(t *testing.T) {
	idle, _ := member("db-0")
	preparing, rec := member("db-1")
	c, exit, all := runOn(t, "drill db-1 --yes", idle, preparing, rec)
	if exit != 1 || !strings.Contains(all, "is preparing for its removal") || !c.IsPreparing(t.Context(), preparing) {
		t.Errorf("exit %d with %q, want a refusal", exit, all)
	}
	if picked, err := podToDrill(t.Context(), c, idle, []*corev1.Pod{idle, preparing}); picked != idle {
		t.Errorf("picked %v with %v, want db-0", picked, err)
	}
}
