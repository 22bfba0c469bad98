package validate

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"postlude.dev/postlude/internal/wire/plan"
)

// Container lists the common mistakes in a deferred container for which every pod that
// got it would be refused. It needs no cluster. The policy webhook asks the API server for the rest.
func Container(at *field.Path, c corev1.Container) field.ErrorList {
	errs := slices.Concat(containerPorts(at.Child("ports"), c.Ports), mounts(at.Child("volumeMounts"), c.VolumeMounts))
	for i, variable := range c.Env {
		at := at.Child("env").Index(i)
		errs = append(errs, invalid(at.Child("name"), variable.Name, validation.IsRelaxedEnvVarName(variable.Name))...)
		if variable.Value != "" && variable.ValueFrom != nil {
			errs = append(errs, field.Forbidden(at.Child("valueFrom"), "a variable has a value or a valueFrom; remove one"))
		}
	}
	for name, request := range c.Resources.Requests {
		if limit, limited := c.Resources.Limits[name]; request.Sign() < 0 || (limited && request.Cmp(limit) > 0) {
			errs = append(errs, field.Invalid(at.Child("resources", "requests").Key(string(name)), request.String(), "must be between 0 and the limit"))
		}
	}
	return append(errs, oneOf(at.Child("imagePullPolicy"), c.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)...)
}

func containerPorts(at *field.Path, ports []corev1.ContainerPort) (errs field.ErrorList) {
	for i, p := range ports {
		at := at.Index(i)
		errs = slices.Concat(errs, invalid(at.Child("containerPort"), p.ContainerPort, validation.IsValidPortNum(int(p.ContainerPort))),
			oneOf(at.Child("protocol"), p.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP))
		if p.HostPort != 0 {
			errs = append(errs, invalid(at.Child("hostPort"), p.HostPort, validation.IsValidPortNum(int(p.HostPort)))...)
		}
		if p.Name != "" {
			errs = append(errs, invalid(at.Child("name"), p.Name, validation.IsValidPortName(p.Name))...)
			if slices.ContainsFunc(ports[:i], func(earlier corev1.ContainerPort) bool { return earlier.Name == p.Name }) {
				errs = append(errs, field.Duplicate(at.Child("name"), p.Name))
			}
		}
	}
	return errs
}

func mounts(at *field.Path, all []corev1.VolumeMount) (errs field.ErrorList) {
	for i, mount := range all {
		switch at := at.Index(i).Child("mountPath"); {
		case mount.MountPath == "":
			errs = append(errs, field.Required(at, ""))
		case strings.HasPrefix(path.Join("/", mount.MountPath)+"/", path.Dir(plan.BinDir)+"/"):
			errs = append(errs, field.Invalid(at, mount.MountPath, "the agent is mounted there; choose another path"))
		case slices.ContainsFunc(all[:i], func(earlier corev1.VolumeMount) bool { return earlier.MountPath == mount.MountPath }):
			errs = append(errs, field.Duplicate(at, mount.MountPath))
		}
	}
	return errs
}

func invalid[T string | int32](at *field.Path, value T, problems []string) field.ErrorList {
	if len(problems) == 0 {
		return nil
	}
	return field.ErrorList{field.Invalid(at, value, problems[0])}
}

// oneOf also accepts a value that is left out.
func oneOf[T ~string](at *field.Path, value T, allowed ...T) field.ErrorList {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(at, value, allowed)}
}
