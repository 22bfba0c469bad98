package binding

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestWhichPolicyAPodHas(t *testing.T) {
	optedIn, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{OptedInPods()}})
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		labels  labels.Set
		policy  string
		optedIn bool
	}{
		"a pod without labels has none":         {},
		"other labels name no policy":           {labels: labels.Set{"app": "db"}},
		"the label names the policy":            {labels: labels.Set{v1alpha1.LabelPolicy: "db"}, policy: "db", optedIn: true},
		"another policy's pod is not selected":  {labels: labels.Set{v1alpha1.LabelPolicy: "web"}, policy: "web", optedIn: true},
		"an empty label opts in but names none": {labels: labels.Set{v1alpha1.LabelPolicy: ""}, optedIn: true},
	} {
		t.Run(name, func(t *testing.T) {
			pod := &metav1.ObjectMeta{Namespace: "shop", Labels: c.labels}
			if got := Of(pod); got.Namespace != "shop" || got.Name != c.policy {
				t.Errorf("Of = %v, want shop/%s", got, c.policy)
			}
			if OptedIn(pod) != c.optedIn || optedIn.Matches(c.labels) != c.optedIn {
				t.Errorf("OptedIn = %t and its selector says %t, want %t", OptedIn(pod), optedIn.Matches(c.labels), c.optedIn)
			}
			if got := PodsOf("db").AsSelector().Matches(c.labels); got != (c.policy == "db") {
				t.Errorf("selected as a pod of db: %t", got)
			}
		})
	}
}

func TestADeletedPolicyLingers(t *testing.T) {
	deleted := metav1.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		deleted *metav1.Time
		after   time.Duration
		inForce bool
	}{
		"a policy that is not deleted is in force": {after: time.Hour, inForce: true},
		"it applied before it was deleted":         {deleted: &deleted, after: -time.Hour, inForce: true},
		"it applies while it lingers":              {deleted: &deleted, after: v1alpha1.Linger - time.Millisecond, inForce: true},
		"it no longer applies when that ends":      {deleted: &deleted, after: v1alpha1.Linger},
	} {
		if got := InForce(&metav1.ObjectMeta{DeletionTimestamp: c.deleted}, deleted.Add(c.after)); got != c.inForce {
			t.Errorf("%s: InForce = %t", name, got)
		}
	}
}
