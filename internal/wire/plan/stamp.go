package plan

import (
	"encoding/json"
	"fmt"
	"time"

	"postlude.dev/postlude/notice"
)

// StampFreshness is how old a stamp may be for the agent to fall back on it.
// The agent cannot see whether the delete that left it was admitted.
const StampFreshness = 10 * time.Second

// Stamp is the answer that the DELETE webhook leaves on a pod.
type Stamp struct {
	Version int `json:"v"`
	// UID ties the stamp to one pod, since annotations get copied. It is also the notice's id.
	UID       string           `json:"uid"`
	At        time.Time        `json:"at"`
	Reason    notice.Reason    `json:"reason"`
	Intention notice.Intention `json:"intention"`
	Message   string           `json:"message,omitempty"`
	Actor     string           `json:"actor,omitempty"`
	Evidence  string           `json:"evidence,omitempty"`
	// Grace is the grace period that the delete asked for.
	Grace time.Duration `json:"grace"`
	// Runtime is the node's container runtime, such as "containerd".
	Runtime string `json:"runtime,omitempty"`
	// PolicyGeneration is the generation of the pod's policy at that moment.
	PolicyGeneration int64 `json:"policyGeneration,omitempty"`
	// Rewrites counts the stamps that this one has replaced in quick succession.
	Rewrites int `json:"rewrites,omitempty"`
}

// Encode writes the stamp as an annotation's value.
func (s Stamp) Encode() (string, error) {
	data, err := json.Marshal(s)
	if err != nil {
		return "", fmt.Errorf("encoding the stamp: %w", err)
	}
	return string(data), nil
}

// DecodeStamp reads what [Stamp.Encode] wrote for the pod with this UID.
func DecodeStamp(text, uid string) (Stamp, error) {
	var s Stamp
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return Stamp{}, fmt.Errorf("reading the stamp: %w", err)
	}
	if err := checkVersion("stamp", s.Version); err != nil {
		return Stamp{}, err
	}
	if s.UID != uid {
		return Stamp{}, fmt.Errorf("the stamp is for the pod with UID %q", s.UID)
	}
	if !s.Reason.Valid() || !s.Intention.Valid() {
		return Stamp{}, fmt.Errorf("the stamp has reason %q and intention %q", s.Reason, s.Intention)
	}
	s.Message = notice.CleanMessage(s.Message)
	s.Actor = notice.CleanMessage(s.Actor)
	s.Evidence = notice.CleanMessage(s.Evidence)
	return s, nil
}
