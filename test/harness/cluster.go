// Package harness drives a real cluster on which Postlude is installed, for end-to-end tests and benchmarks.
//
// A test begins with [New], which gives it a namespace of its own and runs it beside the others. One that disturbs
// the whole cluster begins with [Exclusive] or [Batch]. Methods of [Env] fail the test themselves, unless their name
// begins with Try. docs/development.md has an example.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
)

// The test images. hack/cluster/images.sh says what is in them.
const (
	ImageBusybox    = "postlude.test/busybox:1"
	ImageNginx      = "postlude.test/nginx:1"
	ImageHAProxy    = "postlude.test/haproxy:1"
	ImageGunicorn   = "postlude.test/gunicorn:1"
	ImageEtcd       = "postlude.test/etcd:1"
	ImageApps       = "postlude.test/apps:1"
	ImageProbe      = "postlude.test/probe:1"
	ImageStopSignal = "postlude.test/stopsignal:1"
	ImageCrane      = "postlude.test/crane:1"
)

const clusterScript = "hack/cluster/cluster"

// Cluster is the connection that all tests share.
type Cluster struct {
	// Root is the top of the checkout.
	Root      string
	Config    *rest.Config
	Client    client.Client
	Clientset kubernetes.Interface
}

// Connect finds the throwaway cluster, or the one that POSTLUDE_KUBECONFIG names, and never the current context.
// It points KUBECONFIG and PATH at it, so that kubectl, helm and the plugin in bin/ use it too.
func Connect() (*Cluster, error) { return connect() }

var connect = sync.OnceValues(func() (*Cluster, error) {
	log.SetLogger(logr.Discard())
	root, err := findRoot()
	if err != nil {
		return nil, err
	}
	found, err := run(exec.Command(filepath.Join(root, clusterScript), "exec", "printenv", "KUBECONFIG", "PATH"))
	if err != nil {
		return nil, err
	}
	kubeconfig, path, _ := strings.Cut(strings.TrimSpace(found), "\n")
	if err := errors.Join(os.Setenv("KUBECONFIG", kubeconfig), os.Setenv("PATH", path)); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", kubeconfig, err)
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	cluster := &Cluster{Root: root, Config: config}
	if cluster.Client, err = newClient(config); err != nil {
		return nil, err
	}
	cluster.Clientset, err = kubernetes.NewForConfig(config)
	return cluster, err
})

func newClient(config *rest.Config) (client.Client, error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: kinds})
}

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, clusterScript)); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run the tests from within the checkout")
}

// AtLeast reports whether the cluster runs this version of Kubernetes, such as "1.33", or a later one.
func (e *Env) AtLeast(least string) bool {
	e.T.Helper()
	server, err := e.Clientset.Discovery().ServerVersion()
	e.Must(err)
	return version.MustParseGeneric(server.GitVersion).AtLeast(version.MustParseGeneric(least))
}

// Command prepares a program to run from the top of the checkout.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = c.Root
	return command
}

// run returns a command's standard output. An error holds its standard error and wraps its [exec.ExitError].
func run(command *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", strings.Join(command.Args, " "), err, &stderr)
	}
	return stdout.String(), nil
}
