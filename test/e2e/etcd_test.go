//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func TestEtcdMemberIsWipedOnlyOnceItHasLeft(t *testing.T) {
	e := harness.New(t)
	c := startEtcd(e, 3)
	founders := c.members()

	// With one of three down, etcd refuses to let another go.
	c.takeDown(1)
	refused := c.scaleDown(2)[0]
	c.expectKept(refused, 2)
	if leave := e.Action(e.AwaitRecord(refused), "leave"); !strings.Contains(leave.Output, "unhealthy cluster") {
		t.Errorf("the leave did not fail for etcd's refusal: %s", leave.Output)
	}
	plugin(e, "why", refused.Name).expect(0, "Failed", "Missed", `it needs step "leave" in container etcd`, "scale StatefulSet etcd back up")

	// The other member is still down, so the quorum rests on the disk that was kept.
	c.scale(3)
	c.expectData(2)
	c.bringUp(1)
	if now := c.awaitHealthy(); !maps.Equal(now, founders) {
		t.Errorf("the members are %v, and were %v", now, founders)
	}

	c.expectWiped(c.scaleDown(2)[0], 2)
	c.awaitHealthy()
	c.scale(3)
	if now := c.awaitHealthy(); now["etcd-2"] == founders["etcd-2"] {
		t.Error("etcd-2 is not a new member")
	}
}

// This is where a leave whose answer was lost, or a wipe that failed, leaves a member.
func TestEtcdMemberThatWasRemovedButNotWipedJoinsAnew(t *testing.T) {
	e := harness.New(t)
	c := startEtcd(e, 2)
	removed := c.members()["etcd-1"]
	c.etcdctl(0, "member", "remove", fmt.Sprintf("%x", removed))
	pod := &corev1.Pod{}
	e.Await("etcd-1 to be restarted", "etcd-1", pod, func() bool { return pod.Status.ContainerStatuses[0].RestartCount > 0 })
	if c.awaitHealthy()["etcd-1"] == removed {
		t.Error("etcd-1 is not a new member")
	}
}

// Three members leave at once while a fourth is down. etcd lets two go, whichever ask first, and
// refuses the last unless it weighs that request before the others have taken effect.
func TestEtcdKeepsItsDataWhenFiveShrinkToTwoWithOneDown(t *testing.T) {
	e := harness.New(t)
	c := startEtcd(e, 5)
	c.takeDown(1)
	leavers := c.scaleDown(2)

	c.bringUp(1)
	c.expectData(0)
	c.expectData(1)
	members := c.members()
	for i, pod := range leavers {
		if _, stayed := members[pod.Name]; stayed || e.Action(e.AwaitRecord(pod), "leave").Result.Bad() {
			c.expectKept(pod, 2+i)
		} else {
			c.expectWiped(pod, 2+i)
		}
	}
}

// etcdCluster is examples/etcd.yaml, with one key in it. A member is named by its ordinal.
type etcdCluster struct {
	e        *harness.Env
	replicas int
}

const etcdKey, etcdValue = "greeting", "written before the scale-down"

func startEtcd(e *harness.Env, replicas int) *etcdCluster {
	e.T.Helper()
	e.Patience = 4 * time.Minute // Members join one at a time, and etcd wants 5 s between two.
	c := &etcdCluster{e, replicas}
	for member := range replicas {
		node, directory := c.disk(member)
		e.T.Cleanup(func() { _, _ = e.TryOn(node, "rm", "-rf", directory) }) // It may still be written to.
		e.Applyf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE-%d}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: $NAMESPACE, name: data-etcd-%[1]d}
  hostPath: {path: %s, type: DirectoryOrCreate}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}
`, member, directory, node)
	}
	// A member does not start while its disk has the file "down". Slow heartbeats spare a busy machine elections.
	applyCleanupExample(e, "etcd", "example.com/your/etcd", harness.ImageEtcd, "replicas: 3", fmt.Sprint("replicas: ", replicas),
		"command: [sh, /scripts/start]", `command: [sh, -c, "trap exit TERM; while [ -e /data/down ]; do sleep 1; done; exec sh /scripts/start"]
        env:
        - {name: ETCD_HEARTBEAT_INTERVAL, value: "400"}
        - {name: ETCD_ELECTION_TIMEOUT, value: "2500"}
        - {name: ETCD_UNSAFE_NO_FSYNC, value: "true"}`)
	e.AwaitPods("app=etcd", replicas)
	c.etcdctl(0, "put", etcdKey, etcdValue)
	return c
}

func etcdPod(member int) string { return fmt.Sprint("etcd-", member) }

func (c *etcdCluster) disk(member int) (node, directory string) {
	return []string{"node2", "node3"}[member%2], fmt.Sprintf("/srv/%s-%d", c.e.Namespace, member)
}

// etcdctl asks one member, again and again until it answers.
func (c *etcdCluster) etcdctl(member int, args ...string) (output string) {
	c.e.T.Helper()
	c.e.AwaitPod(etcdPod(member))
	c.e.Eventually(fmt.Sprintf("%s to answer %q", etcdPod(member), args), func() (err error) {
		output, err = c.e.TryKubectl(append([]string{"exec", etcdPod(member), "--container", "etcd", "--", "etcdctl"}, args...)...)
		return err
	})
	return output
}

// members returns the members' IDs by name.
func (c *etcdCluster) members() map[string]uint64 {
	c.e.T.Helper()
	var list struct {
		Members []struct {
			ID   uint64
			Name string
		}
	}
	c.e.Must(json.Unmarshal([]byte(c.etcdctl(0, "member", "list", "--write-out", "json")), &list))
	ids := map[string]uint64{}
	for _, member := range list.Members {
		ids[member.Name] = member.ID
	}
	return ids
}

// expectData makes a linearizable read, which takes a quorum.
func (c *etcdCluster) expectData(member int) {
	c.e.T.Helper()
	if value := c.etcdctl(member, "get", etcdKey, "--print-value-only"); strings.TrimSpace(value) != etcdValue {
		c.e.T.Errorf("%s has the value %q", etcdPod(member), value)
	}
}

// awaitHealthy checks that every pod has the data and that there is no other member, and returns the members.
func (c *etcdCluster) awaitHealthy() map[string]uint64 {
	c.e.T.Helper()
	var pods []string
	for member := range c.replicas {
		c.expectData(member)
		pods = append(pods, etcdPod(member))
	}
	members := c.members()
	if names := slices.Sorted(maps.Keys(members)); !slices.Equal(names, pods) {
		c.e.T.Fatalf("the members are %q, want %q", names, pods)
	}
	return members
}

func (c *etcdCluster) takeDown(member int) {
	c.e.T.Helper()
	node, directory := c.disk(member)
	c.e.On(node, "touch", directory+"/down")
	pod := c.e.Pod(etcdPod(member))
	c.e.Delete(pod)
	c.e.AwaitGone(pod)
}

func (c *etcdCluster) bringUp(member int) {
	c.e.T.Helper()
	node, directory := c.disk(member)
	c.e.On(node, "rm", directory+"/down")
}

func (c *etcdCluster) scale(replicas int) {
	c.e.T.Helper()
	c.replicas = replicas
	c.e.Kubectl("scale", "statefulset/etcd", fmt.Sprint("--replicas=", replicas))
}

// scaleDown returns the pods that were removed, once they have gone.
func (c *etcdCluster) scaleDown(replicas int) []*corev1.Pod {
	c.e.T.Helper()
	var leavers []*corev1.Pod
	for member := replicas; member < c.replicas; member++ {
		leavers = append(leavers, c.e.Pod(etcdPod(member)))
	}
	c.scale(replicas)
	for _, pod := range leavers {
		c.e.AwaitGone(pod)
	}
	return leavers
}

func (c *etcdCluster) hasData(member int) bool {
	c.e.T.Helper()
	node, directory := c.disk(member)
	return strings.Contains(c.e.On(node, "find", directory, "-type", "f"), ".wal")
}

func (c *etcdCluster) expectKept(pod *corev1.Pod, member int) {
	c.e.T.Helper()
	record := expectRecorded(c.e, pod, "ScaleDown/NoRestart")
	if !c.hasData(member) {
		c.e.T.Fatalf("%s was wiped, and its leave is %s", pod.Name, c.e.Action(record, "leave").Result)
	}
	expectOutcome(c.e, record, "wipe", v1alpha1.ResultMissed, `"leave"`)
	if leave := c.e.Action(record, "leave"); !leave.Result.Bad() || record.Status.Phase != v1alpha1.PhaseFailed {
		c.e.T.Errorf("the record of %s is %s, and its leave %s", pod.Name, record.Status.Phase, leave.Result)
	}
}

func (c *etcdCluster) expectWiped(pod *corev1.Pod, member int) {
	c.e.T.Helper()
	record := expectRecorded(c.e, pod, "ScaleDown/NoRestart")
	c.e.ExpectAction(record, "leave", v1alpha1.ResultSucceeded)
	c.e.ExpectAction(record, "wipe", v1alpha1.ResultSucceeded)
	if kept := c.hasData(member); kept || record.Status.Phase != v1alpha1.PhaseSucceeded {
		c.e.T.Errorf("the record of %s is %s, and its data is still there: %t", pod.Name, record.Status.Phase, kept)
	}
}
