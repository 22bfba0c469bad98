package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// PlanOf returns the plan that is inside a container, or nil.
func PlanOf(container *corev1.Container) *plan.Plan {
	for _, variable := range container.Env {
		if variable.Name != plan.EnvPlan {
			continue
		}
		// Some injectors copy the environment of one container into their own.
		if p, err := plan.Decode(variable.Value); err == nil && p.Container == container.Name {
			return &p
		}
	}
	return nil
}

// isInjected reports whether the whole container is ours.
func isInjected(container corev1.Container) bool {
	p := PlanOf(&container)
	return container.Name == InstallerName || (p != nil && p.Defer != nil)
}

func addAgentToContainers(p *patch, spec *corev1.PodSpec, layout Layout, agent Agent, runDir string) error {
	each := func(path string, container *corev1.Container) error {
		if wanted := layout.planFor(container.Name); wanted != nil {
			return addAgent(p, path, container, *wanted, layout.entrypoints[container.Name], agent, runDir)
		}
		removeAgent(p, path, container)
		return nil
	}
	for i := range spec.InitContainers {
		if container := &spec.InitContainers[i]; kube.IsSidecar(container) {
			if err := each(index(pathInit, i), container); err != nil {
				return err
			}
		}
	}
	for i := range spec.Containers {
		if err := each(index(pathContainers, i), &spec.Containers[i]); err != nil {
			return err
		}
	}
	return nil
}

func addAgent(p *patch, path string, container *corev1.Container, wanted plan.Plan, entrypoint []string, agent Agent, runDir string) error {
	if wanted.Endpoint != nil {
		wanted.Endpoint = &agent.Endpoint
	}
	encoded, err := wanted.Encode()
	if err != nil {
		return err
	}
	if wanted.Stop != nil && wanted.Stop.Supervised != nil {
		supervise(p, path, container, entrypoint)
	} else {
		setCommand(p, path, container, ownCommand(container))
	}
	for _, variable := range environment(container.Name, encoded, runDir) {
		i := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name })
		if i < 0 {
			insert(p, path+"/env", &container.Env, len(container.Env), variable)
		} else if container.Env[i].Value != variable.Value {
			put(p, "replace", index(path+"/env", i), variable)
			container.Env[i] = variable
		}
	}
	setMounts(p, path, container, runDir)
	if !runsAgent(preStop(container)) {
		setPreStop(p, path, container, &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{plan.AgentPath, plan.CommandPreStop}}})
	}
	return nil
}

// removeAgent restores a container of a copied pod to what its author wrote.
func removeAgent(p *patch, path string, container *corev1.Container) {
	earlier := PlanOf(container)
	if earlier == nil {
		return
	}
	setCommand(p, path, container, ownCommand(container))
	if runsAgent(preStop(container)) {
		setPreStop(p, path, container, handlerOf(earlier.OwnHook))
	}
	ours := environment(container.Name, "", "")
	removeAll(p, path+"/env", &container.Env, func(v corev1.EnvVar) bool {
		return slices.ContainsFunc(ours, func(our corev1.EnvVar) bool { return our.Name == v.Name })
	})
	removeAll(p, path+"/volumeMounts", &container.VolumeMounts, func(m corev1.VolumeMount) bool { return isOurVolume(m.Name) })
}

func environment(container, encodedPlan, runDir string) []corev1.EnvVar {
	from := func(field string) *corev1.EnvVarSource { return &corev1.EnvVarSource{FieldRef: fieldRef(field)} }
	return []corev1.EnvVar{
		{Name: notice.EnvFile, Value: plan.NoticePath(runDir, container)},
		{Name: plan.EnvPodIP, ValueFrom: from("status.podIP")},
		{Name: plan.EnvNodeName, ValueFrom: from("spec.nodeName")},
		{Name: plan.EnvPlan, Value: encodedPlan},
	}
}

func supervisorPrefix() []string { return []string{plan.AgentPath, plan.CommandSupervise, "--"} }

func isSupervised(container *corev1.Container) bool {
	prefix := supervisorPrefix()
	return len(container.Command) >= len(prefix) && slices.Equal(container.Command[:len(prefix)], prefix)
}

// ownCommand is the container's command without our supervisor.
func ownCommand(container *corev1.Container) []string {
	earlier := PlanOf(container)
	switch {
	case !isSupervised(container):
		return container.Command
	case earlier != nil && earlier.Stop != nil && earlier.Stop.Supervised != nil && earlier.Stop.Supervised.FromPolicy:
		return nil
	}
	return container.Command[len(supervisorPrefix()):]
}

// supervise leaves args alone, so the kubelet expands $(VAR) in them as before.
func supervise(p *patch, path string, container *corev1.Container, entrypoint []string) {
	if !isSupervised(container) && slices.Contains(slices.Concat(container.Command, container.Args), plan.AgentPath) {
		return // Another injector has wrapped our supervisor in its own.
	}
	command := ownCommand(container)
	if len(command) == 0 {
		command = entrypoint
	}
	setCommand(p, path, container, slices.Concat(supervisorPrefix(), command))
}

func setCommand(p *patch, path string, container *corev1.Container, command []string) {
	if len(command) == 0 && len(container.Command) > 0 {
		p.remove(path + "/command")
		container.Command = nil
	}
	set(p, path+"/command", &container.Command, command)
}

func preStop(container *corev1.Container) *corev1.LifecycleHandler {
	if container.Lifecycle == nil {
		return nil
	}
	return container.Lifecycle.PreStop
}

// runsAgent is also true of a preStop hook that another injector has wrapped around ours. Wrapping that again would recurse.
func runsAgent(hook *corev1.LifecycleHandler) bool {
	return hook != nil && hook.Exec != nil && strings.Contains(strings.Join(hook.Exec.Command, " "), plan.AgentPath)
}

func setPreStop(p *patch, path string, container *corev1.Container, hook *corev1.LifecycleHandler) {
	switch {
	case hook == nil:
		p.remove(path + "/lifecycle/preStop")
		container.Lifecycle.PreStop = nil
	case container.Lifecycle == nil:
		set(p, path+"/lifecycle", &container.Lifecycle, &corev1.Lifecycle{PreStop: hook})
	default:
		set(p, path+"/lifecycle/preStop", &container.Lifecycle.PreStop, hook)
	}
}
