package cluster

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// restoreLife is how long the topics of a restore outlive its last word.
const restoreLife = 10 * time.Minute

// Restores creates the topics of a restore out of sight, and shows them once their records and offsets are in.
type Restores struct{ *env }

func checkRestore(r *api.Restore) error {
	if r.GetId() == 0 {
		return errcode.New(errcode.Invalid, "a restore needs an id")
	} else if err := forward.CheckKnown(r); err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, t := range r.GetTopics() {
		if err := metadata.CheckName(t.GetName()); err != nil {
			return err
		}
		if _, err := topicconfig.Parse(t.GetConfig()); err != nil {
			return errcode.New(errcode.InvalidConfig, "topic %q: %v", t.GetName(), err)
		}
		if plain, err := topicconfig.Keys.Change(nil, t.GetInherited()); err != nil || !maps.Equal(plain, t.GetInherited()) {
			return errcode.New(errcode.InvalidConfig, "topic %q inherits values that are not valid, or have units: %.200v", t.GetName(), t.GetInherited())
		}
		if t.GetDormantMs() < 0 || t.GetDormantMs() > r.GetAsOfMs() {
			return errcode.New(errcode.Invalid, "topic %q cannot have been dormant for %d ms as of %d", t.GetName(), t.GetDormantMs(), r.GetAsOfMs())
		}
		if id, err := uuid.Parse(t.GetId()); err != nil || id.String() != t.GetId() || seen["id "+t.GetId()] || seen[t.GetName()] || len(t.GetPartitionsMs()) == 0 {
			return errcode.New(errcode.Invalid, "topic %q needs partitions, and a name and a UUID of its own", t.GetName())
		}
		seen["id "+t.GetId()], seen[t.GetName()] = true, true
	}
	return nil
}

// BeginRestore creates the topics of a restore, out of sight, or notes that it goes on.
func (s *Restores) BeginRestore(ctx context.Context, request *api.BeginRestoreRequest) (*api.BeginRestoreResponse, error) {
	if err := checkRestore(request.GetRestore()); err != nil {
		return nil, err
	}
	for _, topic := range request.GetRestore().GetTopics() {
		if err := s.Metadata.checkKnownEverywhere(ctx, topic.GetConfig()); err != nil {
			return nil, err
		}
		if len(topic.GetInherited()) > 0 {
			if err := s.Metadata.View().CheckLevel(metadata.LevelConfigs, "restoring the defaults that a topic inherits"); err != nil {
				return nil, err
			}
		}
	}
	begin := &statepb.BeginRestore{Restore: request.GetRestore(), Down: s.Metadata.down(s.Metadata.View())}
	_, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: begin}})
	return &api.BeginRestoreResponse{}, err
}

// FinishRestore shows the topics of a restore.
func (s *Restores) FinishRestore(ctx context.Context, request *api.FinishRestoreRequest) (*api.FinishRestoreResponse, error) {
	if err := cmp.Or(forward.CheckKnown(request), checkRestore(request.GetRestore()), checkRestoredConfigs(s.Metadata.View(), request.GetConfigs())); err != nil {
		return nil, err
	}
	for _, hold := range request.GetHolds() {
		if err := cmp.Or(checkHold(hold.GetName(), hold.GetPlacedBy()), checkHold(hold.GetName(), hold.GetReleasedBy())); err != nil {
			return nil, err
		}
	}
	if err := checkAccess(s.Metadata.View(), request.GetUsers(), request.GetBindings()); err != nil {
		return nil, err
	}
	// The holds need not be spread first: a view has these topics staged or with their holds, and a trim respects both.
	view, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: request}})
	if err == nil && len(request.GetUsers())+len(request.GetBindings())+len(request.GetConfigs()) > 0 {
		s.Metadata.spreadMetadata(ctx, view)
	}
	return &api.FinishRestoreResponse{}, err
}

// AbandonRestore deletes the topics of a restore that has not finished.
func (s *Restores) AbandonRestore(ctx context.Context, request *api.AbandonRestoreRequest) (*api.AbandonRestoreResponse, error) {
	_, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AbandonRestore{AbandonRestore: request.GetId()}})
	return &api.AbandonRestoreResponse{}, err
}

// abandonSilentRestore frees the disk that a restore took before it died.
func (s *Restores) abandonSilentRestore(ctx context.Context, view *metadata.View, now time.Time) {
	for _, topic := range view.Staged() {
		if r := topic.GetRestoration(); now.Sub(time.UnixMilli(r.GetActiveMs())) > restoreLife {
			if _, err := s.AbandonRestore(ctx, &api.AbandonRestoreRequest{Id: r.GetId()}); err == nil {
				s.Logger.Warn("gave up a restore that has fallen silent", "topic", topic.GetName())
			}
			return
		}
	}
}
