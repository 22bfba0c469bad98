//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// launch is one way for a container to start its program.
type launch struct {
	*harness.Env
	underShell bool
}

func withAndWithoutShell(t *testing.T, run func(launch)) {
	t.Parallel()
	t.Run("shell", func(t *testing.T) { run(launch{harness.New(t), true}) })
	t.Run("exec", func(t *testing.T) { run(launch{harness.New(t), false}) })
}

// script runs a command line. With something left to do, no shell steps aside.
func (e launch) script(line string) string {
	if e.underShell {
		return line + "; echo the program has ended"
	}
	return "exec " + line
}

// command is a container's command that runs the script.
func (e launch) command(line string) string { return fmt.Sprintf("[sh, -c, %q]", e.script(line)) }

// expectFirstProcess makes sure that the test is of the launch that it names.
func (e launch) expectFirstProcess(pod *corev1.Pod, container string) {
	e.T.Helper()
	name := strings.TrimSpace(e.Kubectl("exec", pod.Name, "--container", container, "--", "cat", "/proc/1/comm"))
	if (name == "sh") != e.underShell {
		e.T.Errorf("process 1 of %s is %s", container, name)
	}
}

// jobQueue is an example of a worker that takes jobs from Redis, two at a time. test/images/apps/app has the jobs.
type jobQueue struct {
	example, container string
	// oldNew fits the example to the test image.
	oldNew []string
	// producer queues as many jobs as a further argument says, in the list that key names.
	producer []string
	key      string
	// stopping is what the worker prints when it has been asked to stop.
	stopping string
}

// expectNoJobLost stops a worker that has jobs in flight and more to come. Jobs end only after it has heard the signal.
func (e launch) expectNoJobLost(q jobQueue) (logs string) {
	const jobs, inFlight = 6, 2
	e.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: redis}
spec: {selector: {app: redis}, ports: [{port: 6379}]}
---
apiVersion: v1
kind: Pod
metadata: {name: redis, labels: {app: redis}}
spec:
  containers: [{name: redis, image: %q, readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}}]
`, harness.ImageApps)
	e.AwaitPod("redis")
	redis := func(command ...string) string {
		return strings.TrimSpace(e.Exec("redis", append([]string{"redis-cli"}, command...)...))
	}
	e.Eventually("the Service to reach Redis", func() error {
		_, err := e.TryKubectl("exec", "redis", "--", "timeout", "2", "redis-cli", "-h", "redis", "ping")
		return err
	})
	e.ApplyFile("examples/"+q.example+".yaml", append(q.oldNew, "example.com/your/app", harness.ImageApps)...)
	e.Exec("redis", append(q.producer, strconv.Itoa(jobs))...)
	pod := e.AwaitPods("app="+q.example, 1)[0]
	e.Eventually("jobs to be in flight", func() error {
		if started := redis("get", "started"); started != strconv.Itoa(inFlight) {
			return fmt.Errorf("%q have started", started)
		}
		return nil
	})
	e.expectFirstProcess(pod, q.container)
	printed := followLogs(e.Env, pod, q.container, "")

	retire(e.Env, pod)
	awaitLogged(e.Env, pod, q.container, q.stopping)
	redis("set", "go", "now")
	record := expectCleanStop(e.Env, pod)

	logs = printed()
	started, done, queued := redis("get", "started"), redis("get", "done"), redis("llen", q.key)
	if started != strconv.Itoa(inFlight) || done != started || queued != strconv.Itoa(jobs-inFlight) {
		e.T.Errorf("of %d jobs, %q were started, %q are done and %q are queued; the worker printed:\n%s", jobs, started, done, queued, logs)
	}
	if code := *containerResult(e.Env, record, q.container).ExitCode; code != 0 {
		e.T.Errorf("the worker's container exited with %d", code)
	}
	return logs
}

func TestStopCeleryLosesNoTask(t *testing.T) {
	withAndWithoutShell(t, func(e launch) {
		const worker = "celery --app tasks worker"
		e.expectNoJobLost(jobQueue{
			example: "celery", container: "worker", oldNew: []string{worker + "; echo the worker has ended", e.script(worker)},
			producer: []string{"python3", "/app/tasks.py"}, key: "celery", stopping: "Warm shutdown",
		})
	})
}

func TestStopSidekiqLosesNoJob(t *testing.T) {
	withAndWithoutShell(t, func(e launch) {
		command := e.command("sidekiq --require /app/jobs.rb --concurrency 2 --timeout 110")
		logs := e.expectNoJobLost(jobQueue{
			example: "sidekiq", container: "sidekiq", oldNew: []string{`[bundle, exec, sidekiq, --timeout, "110"]`, command},
			producer: []string{"ruby", "/app/jobs.rb"}, key: "queue:default", stopping: "Pausing to allow",
		})
		expectText(e.Env, "the log", logs, "Received TSTP")
	})
}

// A request for /held makes a file in /tmp, and is answered only after nginx has heard its signal.
func TestStopPHPLosesNoRequest(t *testing.T) {
	withAndWithoutShell(t, func(e launch) {
		const (
			requests = 3
			hold     = `<?php if ($_SERVER["REQUEST_URI"] == "/held") { tempnam("/tmp", "held"); while (!file_exists("/tmp/go")) usleep(100000); }`
			image    = harness.ImageApps + "\n        command: "
		)
		e.ApplyFile("examples/php-fpm.yaml", "<?php", hold, "replicas: 2", "replicas: 1",
			"listen 80", "listen 8080", "containerPort: 80", "containerPort: 8080",
			"nginx:1.28", image+e.command("nginx"), "php:8.4-fpm", image+e.command("php-fpm --fpm-config /usr/local/etc/php-fpm.conf"))
		pod := e.AwaitPods("app=php", 1)[0]
		inPHP := func(command ...string) (string, error) {
			return e.TryKubectl(append([]string{"exec", pod.Name, "--container", "php-fpm", "--"}, command...)...)
		}
		e.expectFirstProcess(pod, "nginx")
		e.expectFirstProcess(pod, "php-fpm")
		sizes := make(chan int64, requests)
		for range requests {
			go func() { sizes <- bodySize(requestPod(e.Env, pod, "held")) }()
		}
		e.Eventually("the requests to be in flight", func() error {
			files, err := inPHP("ls", "/tmp")
			if err == nil && strings.Count(files, "held") != requests {
				return fmt.Errorf("/tmp holds %q", files)
			}
			return err
		})

		retire(e.Env, pod)
		awaitLogged(e.Env, pod, "nginx", "gracefully shutting down")
		if logs := e.Logs(pod.Name, "php-fpm"); strings.Contains(logs, "Finishing") {
			e.T.Errorf("php-fpm was asked to stop while nginx ran:\n%s", logs)
		}
		printed := followLogs(e.Env, pod, "php-fpm", "ready to handle connections")
		_, _ = inPHP("touch", "/tmp/go") // The command may die with its container.

		for range requests {
			if size := <-sizes; size != int64(len("ok\n")) {
				e.T.Errorf("a request got an answer of %d bytes", size)
			}
		}
		e.ExpectAction(expectCleanStop(e.Env, pod), "nginx-first", v1alpha1.ResultSucceeded)
		expectText(e.Env, "the log of php-fpm", printed(), "Finishing")
	})
}
