package plan

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"slices"
)

const (
	// packAbove is half of what Linux allows one environment variable.
	packAbove = 64 << 10
	// maxUnpackedBytes bounds what the author of a pod can make the controller unpack.
	maxUnpackedBytes = 4 << 20
)

// encoded is a plan as it is written. Every need repeats the filter of the action
// that it is for, so the needs of a large policy fit only if they are compressed.
type encoded struct {
	Plan
	// PackedNeeds is gzipped JSON in the form of [Answer.Needs]. The actions then have none of their own.
	PackedNeeds []byte `json:"packedNeeds,omitempty"`
}

// WithNeeds returns the plan with other needs for the actions that byAction names.
func (p Plan) WithNeeds(byAction map[string][]Need) Plan {
	p.Steps = slices.Clone(p.Steps)
	for i, step := range p.Steps {
		if needs, listed := byAction[step.Name]; listed {
			p.Steps[i].Needs = needs
		}
	}
	if p.Defer != nil {
		p.Defer = new(*p.Defer)
		if needs, listed := byAction[p.Defer.Name]; listed {
			p.Defer.Needs = needs
		}
	}
	return p
}

func pack(p Plan) (encoded, error) {
	needs, none := map[string][]Need{}, map[string][]Need{}
	for _, step := range p.Steps {
		needs[step.Name], none[step.Name] = step.Needs, nil
	}
	if p.Defer != nil {
		needs[p.Defer.Name], none[p.Defer.Name] = p.Defer.Needs, nil
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(writer).Encode(needs), writer.Close())
	return encoded{Plan: p.WithNeeds(none), PackedNeeds: packed.Bytes()}, err
}

func (e encoded) unpack() (Plan, error) {
	if len(e.PackedNeeds) == 0 {
		return e.Plan, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(e.PackedNeeds))
	if err != nil {
		return Plan{}, err
	}
	var needs map[string][]Need
	if err := json.NewDecoder(io.LimitReader(reader, maxUnpackedBytes)).Decode(&needs); err != nil {
		return Plan{}, err
	}
	return e.WithNeeds(needs), nil
}
