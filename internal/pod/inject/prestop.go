package inject

import (
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
)

// ownHook returns the preStop hook that the container came with, or nil. It
// returns false for a hook that the agent could not run in the kubelet's place.
func (a *arranger) ownHook(container *corev1.Container) (*plan.Step, bool) {
	hook := preStop(container)
	step := &plan.Step{Name: plan.OwnHookName}
	switch {
	case hook == nil:
		return nil, true
	case runsAgent(hook):
		if earlier := PlanOf(container); earlier != nil {
			return earlier.OwnHook, true
		}
		return nil, true
	case hook.Exec != nil:
		step.Exec = &plan.Exec{Command: hook.Exec.Command}
	case hook.Sleep != nil:
		step.Sleep = new(kube.Seconds(hook.Sleep.Seconds))
	case hook.HTTPGet != nil:
		get := hook.HTTPGet
		step.HTTP = &plan.HTTP{Method: http.MethodGet, Scheme: scheme(get.Scheme), Host: get.Host, Path: get.Path}
		step.HTTP.Port, step.HTTP.PortName = a.port(container, get.Port)
		for _, header := range get.HTTPHeaders {
			step.HTTP.Headers = append(step.HTTP.Headers, plan.Header(header))
		}
	default:
		return nil, false
	}
	return step, true
}

// handlerOf is the reverse of ownHook.
func handlerOf(step *plan.Step) *corev1.LifecycleHandler {
	switch {
	case step == nil:
	case step.Exec != nil:
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: step.Exec.Command}}
	case step.Sleep != nil:
		return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(step.Sleep.Seconds())}}
	case step.HTTP != nil:
		get := &corev1.HTTPGetAction{Host: step.HTTP.Host, Path: step.HTTP.Path,
			Port: intstr.FromInt32(step.HTTP.Port), Scheme: corev1.URIScheme(strings.ToUpper(step.HTTP.Scheme))}
		if step.HTTP.PortName != "" {
			get.Port = intstr.FromString(step.HTTP.PortName)
		}
		for _, header := range step.HTTP.Headers {
			get.HTTPHeaders = append(get.HTTPHeaders, corev1.HTTPHeader(header))
		}
		return &corev1.LifecycleHandler{HTTPGet: get}
	}
	return nil
}

// OwnHook returns the preStop hook that a container of the pod came with, as a step, or nil.
func OwnHook(spec *corev1.PodSpec, container *corev1.Container) *plan.Step {
	step, _ := (&arranger{own: kube.LongRunning(spec)}).ownHook(container)
	return step
}
