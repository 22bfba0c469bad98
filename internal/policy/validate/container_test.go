package validate

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestDeferredContainerThatNoPodCouldHaveIsRefused(t *testing.T) {
	for fields, want := range map[string]string{
		"ports: [{name: web, containerPort: 80, protocol: UDP}], env: [{name: A, value: b}]": "",

		"ports: [{containerPort: 70000}]":                                    "container.ports[0].containerPort",
		"ports: [{containerPort: 80, hostPort: -1}]":                         "ports[0].hostPort",
		"ports: [{containerPort: 80, protocol: tcp}]":                        "ports[0].protocol",
		"ports: [{containerPort: 80, name: a-name-that-is-too-long}]":        "ports[0].name",
		"ports: [{containerPort: 1, name: a}, {containerPort: 2, name: a}]":  "ports[1].name: Duplicate",
		"env: [{name: A=B}]":                                                 "env[0].name",
		"env: [{name: A, value: b, valueFrom: {}}]":                          "env[0].valueFrom",
		"volumeMounts: [{name: a}]":                                          "mountPath: Required",
		"volumeMounts: [{name: a, mountPath: /.postlude/bin}]":               "the agent is mounted there",
		"volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /a}]": "[1].mountPath: Duplicate",
		"resources: {requests: {cpu: 2}, limits: {cpu: 1}}":                  "requests[cpu]",
		"imagePullPolicy: Sometimes":                                         "imagePullPolicy",
	} {
		var policy v1alpha1.TerminationPolicySpec
		if err := yaml.Unmarshal([]byte("deferContainers: [{name: d, container: {image: i, command: [c], "+fields+"}}]"), &policy); err != nil {
			t.Fatal(err)
		}
		if errs := TerminationPolicy(policy); (len(errs) == 0) != (want == "") || !strings.Contains(fmt.Sprint(errs), want) {
			t.Errorf("%s: got %v, want %q", fields, errs, want)
		}
	}
}
