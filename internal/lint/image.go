package lint

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/lint/shell"
)

var (
	// bareImage matches images that are published without a shell or coreutils.
	bareImage  = regexp.MustCompile(`^scratch$|distroless|(^|/)(coredns/coredns|chainguard/static)([:@]|$)|(k8s\.io|k8s\.gcr\.io)/(pause|coredns)([:@]|$)`)
	debugImage = regexp.MustCompile(`:[^/]*(debug|-dev)`)
	// baseImage matches distributions' own images, which have both, and no entrypoint.
	baseImage = regexp.MustCompile(`^(.*/library/|docker\.io/|library/)?(busybox|alpine|debian|ubuntu|fedora|centos|rockylinux|almalinux|amazonlinux)([:@]|$)`)
)

// checkPrograms finds a command that its image cannot start. sleepRemedy says how to wait without one.
func (c *checker) checkPrograms(at place, ct container, command []string, sleepRemedy string) {
	if len(command) == 0 || strings.Contains(command[0], " ") {
		return
	}
	programs, remedy := []string{command[0]}, "Add the program to the image, or use an HTTP request or a program that the image has."
	commands := shell.AsPreStop(command).Commands
	sleep := slices.IndexFunc(commands, func(words []string) bool { return len(words) > 0 && path.Base(words[0]) == "sleep" })
	if sleep >= 0 {
		programs, remedy = append(programs, commands[sleep][0]), sleepRemedy
	}
	for _, program := range programs {
		switch has, known := c.imageHas(ct, program); {
		case known && !has:
			c.add(at, RuleMissingProgram, Error, fmt.Sprintf("the hook runs %s, which the image %s does not have. It fails at once, and the container is stopped without it.", program, ct.Image), remedy)
			return
		case !known && sleep >= 0:
			c.add(at, RuleMissingProgram, Note, fmt.Sprintf("the hook needs %s from the image %s, whose contents are not known.", strings.Join(slices.Compact(programs), " and "), ct.Image),
				remedy+" Or let lint look, with --image-archive.")
			return
		}
	}
}

func (c *checker) imageHas(ct container, program string) (has, known bool) {
	mounted := slices.ContainsFunc(ct.VolumeMounts, func(m corev1.VolumeMount) bool {
		return strings.HasPrefix(program+"/", strings.TrimSuffix(m.MountPath, "/")+"/")
	})
	ownPath := !path.IsAbs(program) && slices.ContainsFunc(ct.Env, func(v corev1.EnvVar) bool { return v.Name == "PATH" })
	if mounted || ownPath || strings.Contains(program, "/") && !path.IsAbs(program) {
		return false, false
	}
	if has, known := c.Images.Has(ct.Image, program); known {
		return has, true
	}
	switch name := path.Base(program); {
	case bareImage.MatchString(ct.Image) && !debugImage.MatchString(ct.Image):
		return false, slices.Contains([]string{"sh", "bash", "sleep", "kill", "curl", "wget"}, name)
	case baseImage.MatchString(ct.Image):
		return true, name == "sh" || name == "sleep"
	}
	return false, false
}
