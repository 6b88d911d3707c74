package service

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/peer"
)

const (
	syncTimeout   = 5 * time.Second
	spreadTimeout = 2 * time.Second
	// quickSyncTimeout bounds the wait of a call that can do with a view that is behind.
	quickSyncTimeout = 300 * time.Millisecond
)

// Sync returns a view that holds every metadata change acknowledged before the call.
func (s *Service) Sync(ctx context.Context) (*metadata.View, error) {
	view, _, err := s.syncWithTime(ctx)
	return view, err
}

// syncWithTime also returns a time that may be stored: unlike this node's clock, it is bounded by a majority's.
func (s *Service) syncWithTime(ctx context.Context) (_ *metadata.View, nowMs int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	result, err := s.metadataIndex(ctx, metadata.GroupID, &statepb.MetadataSync{})
	if err != nil {
		return nil, 0, err
	}
	view, err := s.Metadata.WaitFor(ctx, result.GetIndex())
	if err != nil {
		return nil, 0, errcode.New(errcode.Unavailable, "broker %d has not caught up with the cluster's metadata", s.Self.Node)
	}
	return view, result.GetTimeMs(), nil
}

// quickSync is Sync for a caller that cannot wait for an election.
func (s *Service) quickSync(ctx context.Context) (*metadata.View, bool) {
	if _, led := s.Host.LeaderOf(metadata.GroupID); !led {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, quickSyncTimeout)
	defer cancel()
	view, err := s.Sync(ctx)
	return view, err == nil
}

// recentView is Sync where that is quick, and otherwise this node's own view.
// Partitions keep serving while the metadata group has no leader.
func (s *Service) recentView(ctx context.Context) (*metadata.View, error) {
	if view, ok := s.quickSync(ctx); ok {
		return view, nil
	}
	if view := s.Metadata.View(); view.Index() > 0 {
		return view, nil
	}
	return nil, s.errNoMetadata()
}

func (s *Service) errNoMetadata() error {
	return errcode.New(errcode.Unavailable, "broker %d has not yet received the cluster's metadata", s.Self.Node)
}

func (s *Service) confirmMetadata(ctx context.Context, leader *replication.Leader, _ *statepb.MetadataSync) (*statepb.MetadataResult, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	return &statepb.MetadataResult{Index: s.Metadata.View().Index(), TimeMs: leader.Now().UnixMilli()}, nil
}

func (s *Service) commitMetadata(ctx context.Context, leader *replication.Leader, command *statepb.MetadataCommand) (*statepb.MetadataResult, error) {
	if joining := command.GetRegister(); joining != nil {
		if err := s.Metadata.View().CheckFeatureLevel(joining); err != nil {
			return nil, err
		}
		known := s.Metadata.View().Broker(joining.GetId())
		if proto.Equal(known, joining) && !s.Metadata.View().Abandoned(joining.GetId()) {
			return s.confirmMetadata(ctx, leader, nil)
		}
		if known != nil && known.GetDisk() != joining.GetDisk() && s.Host.Alive(metadata.Member(known)) {
			return nil, errcode.New(errcode.Invalid, "broker id %d is taken by the running broker at %s: choose another id", known.GetId(), known.GetAddress())
		}
	}
	command.TimeMs = leader.Now().UnixMilli()
	return replication.Commit[*statepb.MetadataResult](ctx, leader, command, nil)
}

// change commits a metadata command and returns a view that holds it.
func (s *Service) change(ctx context.Context, command *statepb.MetadataCommand) (*metadata.View, error) {
	// This node could commit the change, but would never see it.
	if g := s.Host.Group(metadata.GroupID); g != nil {
		if err := g.Err(); err != nil {
			return nil, errcode.New(errcode.Unavailable, "broker %d cannot store metadata, so try another: %v", s.Self.Node, err)
		}
	}
	result, err := s.changeMetadata(ctx, metadata.GroupID, command)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	return s.Metadata.WaitFor(ctx, result.GetIndex())
}

// spreadMetadata waits until the other brokers have a view. One that does not answer in time
// is cut off or stuck, and nothing that this node does can reach it.
func (s *Service) spreadMetadata(ctx context.Context, view *metadata.View) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	brokers := view.Brokers()
	_ = inParallel(len(brokers), func(i int) error {
		if to := metadata.Member(brokers[i]); to != s.Self && s.Host.Alive(to) {
			_, _ = s.Network.Call(ctx, to.Node, peer.Forward, &peerpb.Call{Disk: to.Disk, Body: &peerpb.Call_AwaitMetadata{AwaitMetadata: view.Index()}})
		}
		return nil
	})
}

// AwaitMetadata answers another broker's spreadMetadata.
func (s *Service) AwaitMetadata(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	_, err := s.Metadata.WaitFor(ctx, index)
	return err
}

// Register records a broker's disk and address in the metadata.
func (s *Service) Register(ctx context.Context, broker *statepb.Broker) error {
	_, err := s.changeMetadata(ctx, metadata.GroupID, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Register{Register: broker}})
	return err
}
