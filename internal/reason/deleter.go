package reason

import (
	"strings"

	"postlude.dev/postlude/internal/kube"
)

// role is the part that a user plays in deleting pods.
type role int

const (
	nobody role = iota
	// person is anyone outside the controller manager, tools and operators too.
	person
	workloadController
	cronJobController
	garbageCollector
	// otherController deletes for reasons that leave their own evidence.
	otherController
	// controllerManager is all of the controllers under one identity, as
	// without --use-service-account-credentials.
	controllerManager
)

func roleOf(user string) role {
	switch user {
	case "":
		return nobody
	case "system:kube-controller-manager":
		return controllerManager
	case kube.GarbageCollector:
		return garbageCollector
	}
	name, inKubeSystem := strings.CutPrefix(user, "system:serviceaccount:kube-system:")
	if !inKubeSystem {
		return person
	}
	switch name {
	case "replicaset-controller", "replication-controller", "statefulset-controller", "daemon-set-controller", "job-controller":
		return workloadController
	case "cronjob-controller":
		return cronJobController
	case "namespace-controller", "node-controller", "pod-garbage-collector", "taint-eviction-controller", "device-taint-eviction-controller":
		return otherController
	}
	return person
}

// RetriesOnConflict reports whether the user sends a delete again, without its
// resource version, when the pod changed in between.
func RetriesOnConflict(user string) bool {
	role := roleOf(user)
	return role == garbageCollector || role == controllerManager
}
