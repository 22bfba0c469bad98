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

// With one of five down, etcd lets two go, and refuses the third until that member is back.
func TestEtcdShrinksFromFiveToTwoUnderParallel(t *testing.T) {
	e := harness.New(t)
	c := startEtcd(e, "Parallel")
	founders := c.members()
	c.takeDown(1)
	leavers := c.scaleToTwo()

	var last int
	e.Eventually("two members to have gone", func() error {
		left := slices.DeleteFunc(slices.Clone(leavers), func(pod *corev1.Pod) bool { return !e.Exists(pod) })
		if len(left) != 1 {
			return fmt.Errorf("%d of the three are there", len(left))
		}
		last = 2 + slices.Index(leavers, left[0])
		return nil
	})
	e.AwaitRecordThat(leavers[last-2], "shows etcd's refusal", func(r *v1alpha1.Termination) bool {
		return slices.ContainsFunc(r.Status.Actions, func(a v1alpha1.Action) bool { return strings.Contains(a.Output, "unhealthy cluster") })
	})
	c.awaitWrites() // The quorum now rests on the member that was refused.
	if !e.Exists(leavers[last-2]) || !c.hasData(last) {
		t.Fatalf("%s was refused its leave, and has lost its pod or its data", etcdPod(last))
	}
	c.bringUp(1)
	c.expectShrunk(leavers, founders)

	c.scale(3)
	if c.awaitHealthy()["etcd-2"] == founders["etcd-2"] {
		t.Error("etcd-2 is not a new member")
	}
}

func TestEtcdShrinksFromFiveToTwoUnderOrderedReady(t *testing.T) {
	e := harness.New(t)
	c := startEtcd(e, "OrderedReady")
	founders := c.members()
	leavers := c.scaleToTwo()
	e.AwaitPhase(leavers[2], v1alpha1.PhasePreparing)
	c.takeDown(1)

	// The StatefulSet asks for no pod while one is not ready, so Postlude alone sees this removal through.
	e.AwaitGone(leavers[2])
	c.awaitWrites()
	c.bringUp(1)
	c.expectShrunk(leavers, founders)

	// This is where a wipe that failed leaves a member. Its container restarts, and only its next pod joins.
	c.scale(3)
	removed := c.awaitHealthy()["etcd-2"]
	c.etcdctl(0, "member", "remove", fmt.Sprintf("%x", removed))
	pod := &corev1.Pod{}
	e.Await("etcd-2 to have failed in a second container", "etcd-2", pod, func() bool {
		status := pod.Status.ContainerStatuses[0]
		return status.RestartCount > 0 && status.State.Running == nil
	})
	if members := c.members(); len(members) != 2 {
		t.Errorf("a pod that had left has joined again: the members are %v", members)
	}
	e.Delete(pod)
	if c.awaitHealthy()["etcd-2"] == removed {
		t.Error("etcd-2 is not a new member")
	}
}

// etcdCluster is examples/etcd.yaml, with a client that writes throughout. A member is named by its ordinal.
type etcdCluster struct {
	e        *harness.Env
	replicas int
}

// etcdWriter writes one key after another, and prints each once etcd has acknowledged it. wget costs far less than etcdctl.
const etcdWriter = `trap exit TERM; i=0; while sleep 0.3; do
timeout 3 wget -q -O /dev/null --post-data "{\"key\": \"$(printf key-$i | base64)\"}" http://$ETCD_CLIENT_SERVICE_HOST:2379/v3/kv/put && echo key-$i && i=$((i+1))
done`

// startEtcd starts five members.
func startEtcd(e *harness.Env, podManagement string) *etcdCluster {
	e.T.Helper()
	const replicas = 5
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
		"podManagementPolicy: Parallel", "podManagementPolicy: "+podManagement,
		"command: [sh, /scripts/start]", `command: [sh, -c, "trap exit TERM; while [ -e /data/down ]; do sleep 1; done; exec sh /scripts/start"]
        env:
        - {name: ETCD_HEARTBEAT_INTERVAL, value: "400"}
        - {name: ETCD_ELECTION_TIMEOUT, value: "2500"}
        - {name: ETCD_UNSAFE_NO_FSYNC, value: "true"}`)
	e.AwaitPods("app=etcd", replicas)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: writer}
spec: {containers: [{name: writer, image: %q, command: [sh, -c, %q]}]}
`, harness.ImageBusybox, etcdWriter)
	e.AwaitPod("writer")
	c.awaitWrites()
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

func (c *etcdCluster) acknowledged() []string {
	c.e.T.Helper()
	return slices.DeleteFunc(strings.Fields(c.e.Logs("writer", "")), func(word string) bool { return !strings.HasPrefix(word, "key-") })
}

// awaitWrites waits for further writes, which take a quorum.
func (c *etcdCluster) awaitWrites() {
	c.e.T.Helper()
	want := len(c.acknowledged()) + 2 // One may have been on its way.
	c.e.Eventually("etcd to take more writes", func() error {
		if len(c.acknowledged()) < want {
			return fmt.Errorf("the writer has printed %q", c.e.Logs("writer", ""))
		}
		return nil
	})
}

// expectData checks that a member has every write that was acknowledged, by a linearizable read.
func (c *etcdCluster) expectData(member int) {
	c.e.T.Helper()
	written := c.acknowledged()
	kept := strings.Fields(c.etcdctl(member, "get", "key-", "--prefix", "--keys-only"))
	if lost := slices.DeleteFunc(written, func(key string) bool { return slices.Contains(kept, key) }); len(lost) > 0 {
		c.e.T.Errorf("%s lacks %q", etcdPod(member), lost)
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

// scaleToTwo returns the pods that are to go, by ordinal.
func (c *etcdCluster) scaleToTwo() []*corev1.Pod {
	c.e.T.Helper()
	leavers := []*corev1.Pod{c.e.Pod("etcd-2"), c.e.Pod("etcd-3"), c.e.Pod("etcd-4")}
	c.scale(2)
	return leavers
}

func (c *etcdCluster) hasData(member int) bool {
	c.e.T.Helper()
	node, directory := c.disk(member)
	return strings.Contains(c.e.On(node, "find", directory, "-type", "f"), ".wal")
}

// expectShrunk checks that the leavers left one at a time and were wiped afterwards, and that two founders have all the data.
func (c *etcdCluster) expectShrunk(leavers []*corev1.Pod, founders map[string]uint64) {
	c.e.T.Helper()
	var leaves []v1alpha1.Action
	for i, pod := range leavers {
		record := expectRecorded(c.e, pod, "ScaleDown/NoRestart")
		leave, wipe := c.e.ExpectAction(record, "leave", v1alpha1.ResultSucceeded), c.e.ExpectAction(record, "wipe", v1alpha1.ResultSucceeded)
		if kept := c.hasData(2 + i); kept || record.Status.Phase != v1alpha1.PhaseSucceeded {
			c.e.T.Fatalf("the record of %s is %s, and its data is still there: %t", pod.Name, record.Status.Phase, kept)
		}
		if record.Status.StartedAt.Before(leave.FinishedAt) || wipe.StartedAt.Before(leave.FinishedAt) {
			c.e.T.Errorf("%s left at %v, was deleted at %v and wiped at %v", pod.Name, leave.FinishedAt, record.Status.StartedAt, wipe.StartedAt)
		}
		leaves = append(leaves, leave)
	}
	expectOneAtATime(c.e, leaves)
	c.awaitWrites()
	for name, id := range c.awaitHealthy() {
		if id != founders[name] {
			c.e.T.Errorf("%s is no longer the member that it was", name)
		}
	}
}
