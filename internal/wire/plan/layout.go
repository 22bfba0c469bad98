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

	// BinDir holds the agent: it is Postlude's image, or a volume that the installer
	// fills. It is read-only, so that no container can change what another one runs.
	BinDir = "/.postlude/bin"
	// AgentPath is the installed agent.
	AgentPath = BinDir + "/postlude-agent"
	// InstallPath is [AgentPath] as the installer can write it, through a second mount.
	InstallPath = "/.postlude/install/postlude-agent"

	// RunDirInShm is the run directory of a pod that needs no volume for one. The run directory is shared, writable
	// and in memory, and holds notices and liveness locks. This one is hidden, so that `rm -r /dev/shm/*` spares it.
	RunDirInShm = "/dev/shm/.postlude"
	// RunDirInVolume is the run directory of any other pod.
	RunDirInVolume = "/.postlude/run"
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
	// CommandInstall copies the agent to [AgentPath]. If the copy cannot be executed, it waits
	// for the controller to replace the pod, and failing that exits with [ExitNotExecutable].
	CommandInstall = "install"
	// CommandTryInstall is [CommandInstall] without the wait.
	CommandTryInstall = "try-install"
	// CommandVersion prints the agent's version.
	CommandVersion = "version"
	// CommandPreStop is the injected preStop hook.
	CommandPreStop = "prestop"
	// CommandSupervise, followed by "--" and a command, runs it as a child.
	CommandSupervise = "supervise"
	// CommandDefer, followed by "--" and a command, runs it once signalled.
	CommandDefer = "defer"
)

// ExitNotExecutable is the installer's exit code on a node that does not let the copy be executed.
const ExitNotExecutable = 126

// NoticePath is where a container finds its notice.
func NoticePath(runDir, container string) string { return path.Join(runDir, container+".notice.json") }

// RunDirOf returns the run directory of a container whose notice is at this path.
func RunDirOf(noticePath string) string {
	if path.Dir(noticePath) == RunDirInShm {
		return RunDirInShm
	}
	return RunDirInVolume
}
