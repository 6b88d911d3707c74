package metadata

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// The record of a hold is never dropped, so this bounds those of all time.
	maxHolds = 20_000
	// maxTopicHolds bounds those in force on one topic.
	maxTopicHolds = 100
	// maxUntilMs is the last time that RFC 3339 can spell.
	maxUntilMs = 253_402_300_799_999
)

// inForce reports whether a hold keeps its topic at a time.
func inForce(h *api.Hold, nowMs int64) bool {
	return h.GetReleasedMs() == 0 && (h.GetUntilMs() == 0 || nowMs < h.GetUntilMs())
}

// Holds returns every hold that was ever placed, oldest first.
func (v *View) Holds() []*api.Hold { return v.state.GetHolds() }

// HoldsInForce returns the holds that keep the topic at a time, oldest first.
func (t *Topic) HoldsInForce(nowMs int64) []*api.Hold {
	return slices.DeleteFunc(slices.Clone(t.holds), func(h *api.Hold) bool { return !inForce(h, nowMs) })
}

// endMs is when a hold runs out.
func endMs(h *api.Hold) int64 { return cmp.Or(h.GetUntilMs(), math.MaxInt64) }

// longestHold returns the unreleased hold that ends last, or nil. The topic is held exactly while that one is in force.
func (t *Topic) longestHold() *api.Hold {
	if len(t.holds) == 0 {
		return nil
	}
	return slices.MaxFunc(t.holds, func(a, b *api.Hold) int { return cmp.Compare(endMs(a), endMs(b)) })
}

// CheckNotHeld returns an errcode.Held if a hold keeps the topic at a time.
func (t *Topic) CheckNotHeld(nowMs int64) error {
	if h := t.longestHold(); h != nil && inForce(h, nowMs) {
		return errcode.HeldBy(t.GetName(), h.GetName(), h.GetUntilMs())
	}
	return nil
}

// PartitionHolds returns what the topic's partitions keep of its holds: the longest, however many have run out.
func (t *Topic) PartitionHolds() *statepb.Holds {
	holds := &statepb.Holds{MetadataIndex: t.GetHoldsIndex()}
	if h := t.longestHold(); h != nil {
		holds.Holds = []*statepb.PartitionHold{{Name: h.GetName(), UntilMs: h.GetUntilMs()}}
	}
	return holds
}

func (e *edit) addHold(h *api.Hold) error {
	topic := e.before.TopicByID(h.GetTopicId())
	if topic == nil {
		return errcode.New(errcode.UnknownTopic, "topic %q has been deleted", h.GetTopic())
	}
	if slices.ContainsFunc(e.Holds, func(old *api.Hold) bool { return old.GetPlaceId() == h.GetPlaceId() }) {
		return nil // a retry
	}
	if h.GetUntilMs() != 0 && h.GetUntilMs() <= e.nowMs {
		return errcode.New(errcode.Invalid, "the hold would end at %s, which has passed", time.UnixMilli(h.GetUntilMs()).UTC().Format(time.RFC3339))
	}
	current := topic.HoldsInForce(e.nowMs)
	var namesakeEndMs int64
	for _, old := range current {
		if old.GetName() == h.GetName() {
			namesakeEndMs = max(namesakeEndMs, endMs(old))
		}
	}
	// A later end gets a record of its own. So "ten years from now" can be asked for again after a failure.
	switch {
	case h.GetUntilMs() > maxUntilMs:
		return errcode.New(errcode.Invalid, "a hold ends by the year 9999: give it no end instead")
	case namesakeEndMs == endMs(h):
		return nil // the request before it may not have reached every partition
	case namesakeEndMs > endMs(h):
		return errcode.New(errcode.Invalid, "topic %q already has hold %q, which ends later: to shorten it, place one under another name, then release the old", topic.GetName(), h.GetName())
	case len(current) >= maxTopicHolds:
		return errcode.New(errcode.Invalid, "a topic has at most %d holds in force", maxTopicHolds)
	case len(e.Holds) >= maxHolds:
		return errcode.New(errcode.Invalid, "a cluster keeps the record of at most %d holds", maxHolds)
	}
	h.PlacedMs = e.TimeMs
	e.Holds = append(e.Holds, h)
	e.topic(topic.GetId()).HoldsIndex = e.Index
	return nil
}

func (e *edit) releaseHold(r *api.ReleaseHoldRequest) error {
	if slices.ContainsFunc(e.Holds, func(h *api.Hold) bool { return h.GetReleaseId() == r.GetRequestId() }) {
		return nil // a retry
	}
	found := false
	e.Holds = slices.Clone(e.Holds)
	for i, h := range e.Holds {
		if h.GetName() != r.GetName() || (r.GetTopic() != "" && h.GetTopic() != r.GetTopic()) || !inForce(h, e.nowMs) {
			continue
		}
		h = proto.CloneOf(h)
		h.ReleasedBy, h.ReleasedMs, h.ReleaseId = r.GetBy(), max(e.TimeMs, 1), r.GetRequestId()
		e.Holds[i], found = h, true
		if topic := e.topic(h.GetTopicId()); topic != nil {
			topic.HoldsIndex = e.Index
		}
	}
	switch {
	case found:
		return nil
	case r.GetTopic() != "":
		return errcode.New(errcode.UnknownHold, "no hold %q is in force on topic %q", r.GetName(), r.GetTopic())
	}
	return errcode.New(errcode.UnknownHold, "no hold %q is in force", r.GetName())
}
