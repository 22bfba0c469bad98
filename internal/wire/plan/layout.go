package plan

import "path"

// What injection puts into a container.
const (
	// EnvPlan holds the container's encoded [Plan]. The environment is fixed at
	// creation, unlike an annotation, and a step's `pkill -f` cannot match it.
	EnvPlan = "POSTLUDE_PLAN"
	// EnvPodIP holds the pod's address.
	EnvPodIP = "POSTLUDE_POD_IP"
	// EnvNodeName holds the name of the pod's node.
	EnvNodeName = "POSTLUDE_NODE_NAME"

	// BinDir holds the agent. Only the installer mounts it writable, so that no
	// container can change what another one runs.
	BinDir = "/.postlude/bin"
	// AgentPath is the installed agent.
	AgentPath = BinDir + "/postlude-agent"
	// RunDir is shared, writable and in memory. It holds notices and liveness locks.
	RunDir = "/.postlude/run"
	// PodDir is a projected volume with the files below.
	PodDir = "/.postlude/pod"
)

// The files in [PodDir].
const (
	FileToken     = "token"
	FileCA        = "ca.crt"
	FileStamp     = "stamp"
	FileName      = "name"
	FileNamespace = "namespace"
	FileUID       = "uid"
	// FileLabels and FileAnnotations are in the downward API's key="value" format.
	FileLabels      = "labels"
	FileAnnotations = "annotations"
)

// The agent's subcommands.
const (
	// CommandInstall copies the agent to [AgentPath].
	CommandInstall = "install"
	// CommandPreStop is the injected preStop hook.
	CommandPreStop = "prestop"
	// CommandSupervise, followed by "--" and a command, runs it as a child.
	CommandSupervise = "supervise"
	// CommandDefer, followed by "--" and a command, runs it once signalled.
	CommandDefer = "defer"
)

// NoticePath is where a container finds its notice.
func NoticePath(container string) string { return path.Join(RunDir, container+".notice.json") }
