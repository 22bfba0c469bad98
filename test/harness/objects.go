package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NoFinalizers is a patch that removes every finalizer.
var NoFinalizers = client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))

// Apply creates or updates the objects in a YAML manifest, in order and by default in the test's namespace.
// The text $NAMESPACE stands for that namespace. Objects outside any namespace are deleted when the test ends.
func (e *Env) Apply(manifest string) {
	e.T.Helper()
	e.Must(e.TryApply(manifest))
}

// Applyf is [Env.Apply] with formatting.
func (e *Env) Applyf(format string, args ...any) {
	e.T.Helper()
	e.Apply(fmt.Sprintf(format, args...))
}

// ApplyFile applies a file of the checkout, such as an example, after replacing each old text with its new one.
func (e *Env) ApplyFile(path string, oldNew ...string) {
	e.T.Helper()
	e.Apply(e.ReadFile(path, oldNew...))
}

// ReadFile returns a file of the checkout after replacing each old text, which must occur, with its new one.
func (e *Env) ReadFile(path string, oldNew ...string) string {
	e.T.Helper()
	content, err := os.ReadFile(filepath.Join(e.Root, path))
	e.Must(err)
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(string(content), oldNew[i]) {
			e.T.Fatalf("%s no longer holds %q", path, oldNew[i])
		}
	}
	return strings.NewReplacer(oldNew...).Replace(string(content))
}

// TryApply is [Env.Apply] for a manifest that may be refused.
func (e *Env) TryApply(manifest string) error {
	manifest = strings.ReplaceAll(manifest, "$NAMESPACE", e.Namespace)
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reading the manifest: %w\n%s", err, manifest)
		}
		if len(object.Object) == 0 {
			continue
		}
		if err := e.apply(object); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

func (e *Env) apply(object *unstructured.Unstructured) error {
	namespaced, err := e.Client.IsObjectNamespaced(object)
	if err != nil {
		return err
	}
	if !namespaced {
		e.T.Cleanup(func() { e.Must(client.IgnoreNotFound(e.Client.Delete(e.Ctx, object))) })
	} else if object.GetNamespace() == "" {
		object.SetNamespace(e.Namespace)
	}
	return e.Client.Apply(e.Ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("e2e"), client.ForceOwnership)
}

// Get reads the named object of the test's namespace into object.
func (e *Env) Get(name string, object client.Object) {
	e.T.Helper()
	e.Must(e.TryGet(name, object))
}

// TryGet is [Env.Get] for an object that may be missing.
func (e *Env) TryGet(name string, object client.Object) error {
	return e.Client.Get(e.Ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, object)
}

// Patch applies a JSON merge patch, which may be written as YAML, to an object that has been read.
func (e *Env) Patch(object client.Object, patch string) {
	e.T.Helper()
	data, err := yaml.ToJSON([]byte("---\n" + patch))
	e.Must(err)
	e.Must(e.Client.Patch(e.Ctx, object, client.RawPatch(types.MergePatchType, data)))
}

// Delete deletes an object that has been read, and does not wait for it to go.
func (e *Env) Delete(object client.Object, options ...client.DeleteOption) {
	e.T.Helper()
	e.Must(e.Client.Delete(e.Ctx, object, options...))
}

// DeleteNamespace deletes the test's namespace, and does not wait for it to go.
func (e *Env) DeleteNamespace() {
	e.T.Helper()
	e.Kubectl("delete", "namespace", e.Namespace, "--wait=false")
}

// Kubectl runs kubectl in the test's namespace and returns its standard output.
func (e *Env) Kubectl(args ...string) string {
	e.T.Helper()
	return e.Run("kubectl", e.inNamespace(args)...)
}

// TryKubectl is [Env.Kubectl] for a command that may fail. The error holds its standard error.
func (e *Env) TryKubectl(args ...string) (string, error) {
	return e.TryRun("kubectl", e.inNamespace(args)...)
}

// Helm runs helm in the test's namespace and returns its standard output.
func (e *Env) Helm(args ...string) string {
	e.T.Helper()
	return e.Run("helm", e.inNamespace(args)...)
}

func (e *Env) inNamespace(args []string) []string {
	return append([]string{"--namespace", e.Namespace}, args...)
}

// Run runs a program from the top of the checkout and returns its standard output.
func (e *Env) Run(program string, args ...string) string {
	e.T.Helper()
	output, err := e.TryRun(program, args...)
	if err != nil {
		e.T.Fatalf("%v%s", err, output)
	}
	return output
}

// TryRun is [Env.Run] for a program that may fail. The error holds its standard error.
func (e *Env) TryRun(program string, args ...string) (string, error) {
	ctx, cancel := e.deadline()
	defer cancel()
	return run(e.Command(ctx, program, args...))
}
