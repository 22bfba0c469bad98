package webhookconfig

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// copyPrefix begins the name of each entry that the controller writes.
const copyPrefix = "signed."

// superseded keeps the API server from calling a template.
var superseded = admissionv1.MatchCondition{Name: "superseded-by-signed-copy", Expression: "false"}

// entry points to the fields that mutating and validating webhooks have in common.
type entry struct {
	name       *string
	client     *admissionv1.WebhookClientConfig
	conditions *[]admissionv1.MatchCondition
}

func (e entry) isCopy() bool { return strings.HasPrefix(*e.name, copyPrefix) }

func (e entry) path() path { return parsePath(ptr.Deref(e.client.Service.Path, "")) }

// isCalled reports whether the API server can be calling the entry. Without the CA it cannot.
func (e entry) isCalled() bool {
	return e.client.Service != nil && len(e.client.CABundle) > 0 && !slices.Contains(*e.conditions, superseded)
}

// configuration is a webhook configuration whose entries are of type W.
type configuration[W any] struct {
	client.Object
	webhooks *[]W
	entry    func(*W) entry
}

func mutating(object *admissionv1.MutatingWebhookConfiguration) configuration[admissionv1.MutatingWebhook] {
	return configuration[admissionv1.MutatingWebhook]{object, &object.Webhooks, func(w *admissionv1.MutatingWebhook) entry {
		return entry{&w.Name, &w.ClientConfig, &w.MatchConditions}
	}}
}

func validating(object *admissionv1.ValidatingWebhookConfiguration) configuration[admissionv1.ValidatingWebhook] {
	return configuration[admissionv1.ValidatingWebhook]{object, &object.Webhooks, func(w *admissionv1.ValidatingWebhook) entry {
		return entry{&w.Name, &w.ClientConfig, &w.MatchConditions}
	}}
}

// called lists the paths that the API server is told to call.
func (c configuration[W]) called() []path {
	var paths []path
	for _, webhook := range *c.webhooks {
		if e := c.entry(&webhook); e.isCalled() {
			paths = append(paths, e.path())
		}
	}
	return paths
}

// complete gives each template the CA, and writes its copy afresh. For unsigned paths it puts the templates back in force.
func (c configuration[W]) complete(r rotation, ca, key []byte) {
	var templates, copies []W
	for _, template := range *c.webhooks {
		t := c.entry(&template)
		if t.isCopy() {
			continue
		}
		t.client.CABundle = ca
		*t.conditions = slices.DeleteFunc(slices.Clone(*t.conditions), func(m admissionv1.MatchCondition) bool { return m.Name == superseded.Name })
		if r.current != unsigned && t.client.Service != nil {
			copies = append(copies, c.signedCopy(template, r, key))
			*t.conditions = append(*t.conditions, superseded)
		}
		templates = append(templates, template)
	}
	// The copies come last, where an apply leaves them.
	*c.webhooks = slices.Concat(templates, copies)
}

func (c configuration[W]) signedCopy(webhook W, r rotation, key []byte) W {
	e := c.entry(&webhook)
	signed := path{handler: e.path().handler, entry: *e.name, rotation: r}.signed(key)
	e.client.Service = e.client.Service.DeepCopy()
	e.client.Service.Path = &signed
	*e.name = copyPrefix + *e.name
	return webhook
}
