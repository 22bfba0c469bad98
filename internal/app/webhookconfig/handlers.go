package webhookconfig

// The paths in the chart's webhook configurations. The controller adds a secret to each.
const (
	PathInject      = "/inject-pod"
	PathStamp       = "/stamp-pod"
	PathNoteDelete  = "/note-delete"
	PathWarnHeld    = "/warn-held"
	PathCheckPolicy = "/check-policy"
)
