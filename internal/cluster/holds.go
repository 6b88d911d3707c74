package cluster

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const maxByBytes = 400

// Holds places and releases the holds that keep a topic's records from being removed.
type Holds struct{ *env }

func checkHold(name, by string) error {
	if err := metadata.CheckID("hold's name", name); err != nil {
		return err
	}
	if strings.ContainsFunc(name+by, unicode.IsControl) || len(by) > maxByBytes {
		return errcode.New(errcode.Invalid, "a hold's name and who acts on it have no control characters, and the latter at most %d bytes", maxByBytes)
	}
	return nil
}

func orRandom(requestID uint64) uint64 { return cmp.Or(requestID, rand.Uint64()|1) }

// AddHold returns once every partition of the topic has committed the hold.
func (s *Holds) AddHold(ctx context.Context, request *api.AddHoldRequest) (*api.AddHoldResponse, error) {
	request.By = access.Signature(ctx, request.GetBy())
	if err := checkHold(request.GetName(), request.GetBy()); err != nil {
		return nil, err
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	topic, err := view.Find(request.GetTopic(), "", 0)
	if err != nil {
		return nil, err
	}
	hold := &api.Hold{
		Name: request.GetName(), Topic: topic.GetName(), TopicId: topic.GetId(), UntilMs: request.GetUntilMs(),
		PlacedBy: request.GetBy(), PlaceId: orRandom(request.GetRequestId()),
	}
	if view, err = s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AddHold{AddHold: hold}}); err != nil {
		return nil, err
	}
	hold = recordOf(view, hold)
	if hold == nil || hold.GetReleasedMs() != 0 {
		return nil, errcode.New(errcode.Invalid, "hold %q was placed, and has ended since: add it again if it still applies", request.GetName())
	}
	if err := s.spreadHolds(ctx, view, hold); err != nil {
		return nil, errcode.New(errcode.OutcomeUnknown, "hold %q is recorded, but has not reached every partition, so add it again: %v", hold.GetName(), err)
	}
	return &api.AddHoldResponse{Hold: hold}, nil
}

// recordOf returns the hold that a request placed or found in place, or nil if that was on an earlier topic of the name.
func recordOf(view *metadata.View, asked *api.Hold) (record *api.Hold) {
	for _, h := range view.Holds() {
		if h.GetName() != asked.GetName() || h.GetTopicId() != asked.GetTopicId() || h.GetUntilMs() != asked.GetUntilMs() {
			continue
		}
		record = h
		if h.GetPlaceId() == asked.GetPlaceId() {
			break
		}
	}
	return record
}

// ReleaseHold ends the holds of a name.
func (s *Holds) ReleaseHold(ctx context.Context, request *api.ReleaseHoldRequest) (*api.ReleaseHoldResponse, error) {
	request.By = access.Signature(ctx, request.GetBy())
	if err := cmp.Or(forward.CheckKnown(request), checkHold(request.GetName(), request.GetBy())); err != nil {
		return nil, err
	}
	request.RequestId = orRandom(request.GetRequestId())
	view, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_ReleaseHold{ReleaseHold: request}})
	if err != nil {
		return nil, err
	}
	released := slices.DeleteFunc(slices.Clone(view.Holds()), func(h *api.Hold) bool { return h.GetReleaseId() != request.GetRequestId() })
	_ = s.spreadHolds(ctx, view, released...) // a partition that is missed keeps too much, until its leader catches up by itself
	return &api.ReleaseHoldResponse{Holds: released}, nil
}

// ListHolds returns every hold that was ever placed.
func (s *Holds) ListHolds(ctx context.Context, _ *api.ListHoldsRequest) (*api.ListHoldsResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	return &api.ListHoldsResponse{Holds: view.Holds(), TimeMs: s.Now().UnixMilli()}, nil
}

// spreadHolds brings the partitions of the holds' topics up to date with a view.
func (s *Holds) spreadHolds(ctx context.Context, view *metadata.View, changed ...*api.Hold) error {
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	done := map[string]bool{}
	for _, hold := range changed {
		topic := view.TopicByID(hold.GetTopicId())
		if topic == nil || done[topic.GetId()] {
			continue
		}
		done[topic.GetId()] = true
		if err := s.partitions.Retention.SpreadHolds(ctx, topic); err != nil {
			return err
		}
	}
	return nil
}
