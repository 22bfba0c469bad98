package needs

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestWhatAnActionNeeds(t *testing.T) {
	const guarded = "when: {reasons: [ScaleDown]}"
	var policy v1alpha1.TerminationPolicySpec
	err := yaml.UnmarshalStrict(fmt.Appendf(nil, `
containers:
- name: db
  steps: [{name: wait, %s, sleep: 1s}, {name: leave, %[1]s, exec: {}}, {name: tell, %[1]s, http: {}}]
- name: "*"
  steps: [{name: flush, %[1]s, exec: {}}]
deferContainers: [{name: upload, %[1]s, needs: []}]
cleanup: [{name: always}, {name: wipe, %[1]s}, {name: named, needs: [wait, flush]}]`, guarded), &policy)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		action     string
		containers []corev1.Container
		want       string
	}{
		"a wait is no work":                        {action: "leave", want: "[]"},
		"a step needs its own container's":         {action: "tell", want: "[db/leave]"},
		"and not another's":                        {action: "flush", containers: []corev1.Container{{Name: "proxy"}}, want: "[]"},
		"an empty list needs nothing":              {action: "upload", want: "[]"},
		"nor does unguarded work":                  {action: "always", want: "[]"},
		"a hook needs all guarded work":            {action: "wipe", containers: []corev1.Container{{Name: "db"}, {Name: "proxy"}}, want: "[db/leave db/tell proxy/flush upload/upload]"},
		"a name can be a wait's":                   {action: "named", containers: []corev1.Container{{Name: "proxy"}}, want: "[db/wait proxy/flush]"},
		"a named step that no container has stays": {action: "named", containers: []corev1.Container{{Name: "db"}}, want: "[db/wait */flush]"},
	} {
		sequence, got := OfPod(policy, &corev1.PodSpec{Containers: c.containers}), []string{}
		for _, action := range sequence {
			for _, need := range sequence.Needs(action) {
				if action.Name == c.action {
					got = append(got, need.Container+"/"+need.Name)
				}
			}
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}
