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

// checkCommands checks how a container's command and hook are cut into arguments.
func (c *checker) checkCommands(w *workload, ct container) {
	if in, isShell := shell.Invoked(ct.argv()); isShell {
		c.checkScript(w.argvAt(ct, in.Index), in)
	}
	c.checkExec(w.in(ct, "lifecycle", "preStop", "exec", "command"), ct.preStopCommand())
}

// checkExec checks a command that is started with no entrypoint before it.
func (c *checker) checkExec(at place, command []string) {
	if in, isShell := shell.Invoked(command); isShell {
		c.checkScript(at, in)
		return
	}
	if len(command) == 0 {
		return
	}
	remedy := fmt.Sprintf("Give it to a shell as one argument: [sh, -c, %s].", quote(strings.Join(command, " ")))
	operator := slices.IndexFunc(command, func(word string) bool { return slices.Contains([]string{"&&", "||", "|", ">", ">>"}, word) })
	switch {
	case strings.Contains(command[0], " ") && !strings.Contains(command[0], `\`) && !pathWithSpaces.MatchString(command[0]):
		c.add(at, RuleSplitScript, Error, fmt.Sprintf("%s is taken as the name of one program, since no shell splits it.", quote(command[0])), remedy)
	case len(command) > 1 && strings.HasSuffix(path.Base(command[0]), "sh") && strings.HasPrefix(command[1], "-c "):
		c.add(at, RuleSplitScript, Error, "-c and the script are in one argument, which the shell refuses.", "Make -c an argument of its own.")
	case operator > 0 && !slices.ContainsFunc(command[:operator], interprets):
		c.add(at, RuleSplitScript, Error, fmt.Sprintf("%s is passed to %s as an argument, since no shell reads the command.", quote(command[operator]), command[0]), remedy)
	}
}

var (
	// pathWithSpaces has them only within the names of directories, as in "/opt/My App/drain".
	pathWithSpaces = regexp.MustCompile(`^(/\w[\w.-]*( \w[\w.-]*)*)+/[\w.-]+$`)
	scriptName     = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
)

// interprets reports whether the word starts something that reads operators by itself.
func interprets(word string) bool {
	name := strings.TrimSuffix(strings.ToLower(path.Base(word)), ".exe")
	return strings.HasSuffix(name, "sh") || slices.Contains([]string{"cmd", "powershell", "su"}, name)
}

func (c *checker) checkScript(at place, in shell.Invocation) {
	lost := in.Lost()
	// One word after a whole script is its $0, the name that it goes by.
	onlyName := len(lost) == 1 && strings.Contains(in.Script, " ") && scriptName.MatchString(lost[0])
	if len(lost) > 0 && !onlyName {
		c.add(at, RuleSplitScript, Error,
			fmt.Sprintf("%s -c runs only %s. The rest, %s, is never used.", in.Shell, quote(in.Script), quote(strings.Join(lost, " "))),
			fmt.Sprintf("Write the whole script as one argument: %s.", quote(in.Script+" "+strings.Join(lost, " "))))
	}
}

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
