package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
)

const (
	syncTimeout   = 5 * time.Second
	spreadTimeout = 2 * time.Second
	// quickSyncTimeout bounds the wait of a call that can do with a view that is behind.
	quickSyncTimeout = 300 * time.Millisecond
)

// Replica is this node's copy of the metadata, which may be behind. See metadata.Machine.
type Replica interface {
	View() *metadata.View
	WaitFor(ctx context.Context, index uint64) (*metadata.View, error)
}

// Metadata is the node's replica of the metadata, with the means to bring it up to date and to change it.
type Metadata struct {
	forward.Node
	Replica
	ClusterID      string
	Network        *peer.Network
	changeMetadata forward.Method[*statepb.MetadataCommand, *statepb.MetadataResult]
	metadataIndex  forward.Method[*statepb.MetadataSync, *statepb.MetadataResult]
	// planning admits one command at a time, so that each is checked and planned on the result of the last.
	planning *semaphore.Weighted
}

// NewMetadata registers with the router what the metadata's leader does.
func NewMetadata(node forward.Node, replica Replica, clusterID string, network *peer.Network) *Metadata {
	s := &Metadata{Node: node, Replica: replica, ClusterID: clusterID, Network: network, planning: semaphore.NewWeighted(1)}
	s.changeMetadata = forward.Register(node.Router, forward.Repeatable, s.commit)
	s.metadataIndex = forward.Register(node.Router, forward.Reads, s.readIndex)
	return s
}

// Sync returns a view that holds every metadata change acknowledged before the call.
func (s *Metadata) Sync(ctx context.Context) (*metadata.View, error) {
	view, _, err := s.syncWithTime(ctx)
	return view, err
}

// syncWithTime also returns a time that may be stored: unlike this node's clock, it is bounded by a majority's.
func (s *Metadata) syncWithTime(ctx context.Context) (_ *metadata.View, nowMs int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	result, err := s.metadataIndex(ctx, metadata.GroupID, &statepb.MetadataSync{})
	if err != nil {
		return nil, 0, err
	}
	// Waiting would be in vain, and franz-go stays with a coordinator that lets its requests time out.
	if g := s.Host.Group(metadata.GroupID); g != nil && g.Err() != nil && s.View().Index() < result.GetIndex() {
		return nil, 0, errcode.New(errcode.Unavailable, "broker %d cannot catch up with the cluster's metadata: its replica has stopped", s.Self.Node)
	}
	view, err := s.WaitFor(ctx, result.GetIndex())
	if err != nil {
		return nil, 0, errcode.New(errcode.Unavailable, "broker %d has not caught up with the cluster's metadata", s.Self.Node)
	}
	return view, result.GetTimeMs(), nil
}

// QuickSync is Sync for a caller that cannot wait for an election.
func (s *Metadata) QuickSync(ctx context.Context) (*metadata.View, bool) {
	if _, led := s.Host.LeaderOf(metadata.GroupID); !led {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, quickSyncTimeout)
	defer cancel()
	view, err := s.Sync(ctx)
	return view, err == nil
}

// RecentView is Sync where that is quick, and otherwise this node's own view.
// Partitions keep serving while the metadata group has no leader.
func (s *Metadata) RecentView(ctx context.Context) (*metadata.View, error) {
	view, _, err := s.recentView(ctx)
	return view, err
}

func (s *Metadata) recentView(ctx context.Context) (_ *metadata.View, confirmed bool, _ error) {
	if view, ok := s.QuickSync(ctx); ok {
		return view, true, nil
	}
	if view := s.View(); view.Index() > 0 {
		return view, false, nil
	}
	return nil, false, metadata.NotReceived(s.Self.Node)
}

func (s *Metadata) readIndex(ctx context.Context, leader forward.Leader, _ *statepb.MetadataSync) (*statepb.MetadataResult, error) {
	result := new(statepb.MetadataResult)
	return result, forward.TermOf[Replica](leader).Read(ctx, func(replica Replica) error {
		result.Index, result.TimeMs = replica.View().Index(), leader.Now().UnixMilli()
		return nil
	})
}

func (s *Metadata) commit(ctx context.Context, leader forward.Leader, command *statepb.MetadataCommand) (*statepb.MetadataResult, error) {
	if err := s.planning.Acquire(ctx, 1); err != nil {
		return nil, errcode.New(errcode.Unavailable, "the change was not made: those before it took too long")
	}
	defer s.planning.Release(1)
	if joining := command.GetRegister(); joining != nil {
		if err := cmp.Or(s.View().CheckRegister(joining), s.View().CheckRoomForBroker(joining.GetId())); err != nil {
			return nil, err
		}
		known := s.View().Broker(joining.GetId())
		if proto.Equal(known, joining) && !s.View().Abandoned(joining.GetId()) {
			return s.readIndex(ctx, leader, nil)
		}
		if known != nil && known.GetDisk() != joining.GetDisk() && s.Host.Alive(metadata.Member(known)) {
			return nil, errcode.New(errcode.Invalid, "broker id %d is taken by the running broker at %s: stop that one first, or choose another id and an empty directory",
				known.GetId(), known.GetAddress())
		}
	}
	// A plan can lose only to the commands of callers that stopped waiting, and no more come meanwhile.
	for {
		command.TimeMs, command.Plan = leader.Now().UnixMilli(), nil
		if view := s.View(); view.FeatureLevel() >= metadata.LevelPlans {
			command.Plan = view.Plan(command)
		}
		result, err := replication.Commit[*statepb.MetadataResult](ctx, leader, command, nil)
		if !errors.Is(err, metadata.ErrStalePlan) {
			return result, err
		}
	}
}

// change commits a metadata command and returns a view that holds it.
func (s *Metadata) change(ctx context.Context, command *statepb.MetadataCommand) (*metadata.View, error) {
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
	return s.WaitFor(ctx, result.GetIndex())
}

// spreadMetadata waits until the other brokers have a view. One that does not answer in time
// is cut off or stuck, and nothing that this node does can reach it.
func (s *Metadata) spreadMetadata(ctx context.Context, view *metadata.View) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	forward.Each(view.Brokers(), func(_ int, broker *statepb.Broker) {
		if to := metadata.Member(broker); to != s.Self && s.Host.Alive(to) {
			_, _ = s.Network.Call(ctx, to.Node, peer.Forward, &peerpb.Call{Disk: to.Disk, Body: &peerpb.Call_AwaitMetadata{AwaitMetadata: view.Index()}})
		}
	})
}

// AwaitMetadata answers another broker's spreadMetadata.
func (s *Metadata) AwaitMetadata(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	_, err := s.WaitFor(ctx, index)
	return err
}

// Register records a broker's disk and address in the metadata.
func (s *Metadata) Register(ctx context.Context, broker *statepb.Broker) error {
	_, err := s.changeMetadata(ctx, metadata.GroupID, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Register{Register: broker}})
	return err
}

// AnchorStore records that the object store has this cluster's anchor, so that no other is taken for it.
func (s *Metadata) AnchorStore(ctx context.Context) error {
	_, err := s.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AnchorStore{AnchorStore: s.ClusterID}})
	return err
}
