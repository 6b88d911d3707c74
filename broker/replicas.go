package broker

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	tailCacheBytes          = 32 << 20
	indexCacheBytes         = 8 << 20
	maxOpenFiles            = 4096
	coordinatorSegmentBytes = 4 << 20
	checkpointAfter         = 30 * time.Second
	// Replicas are opened together, so that their syncs share the disk's journal commits.
	parallelOpens = 32
)

// replicas keeps the node's Raft groups as the metadata says they should be.
// Only the goroutine that runs follow uses it.
type replicas struct {
	self       statemachine.Member
	dir        string
	member     *member
	logger     *slog.Logger
	pool       *segment.Pool
	indexes    *partition.Cache
	sleepAfter time.Duration
	// stored has every replica on disk, running or not.
	stored map[string]*replication.SegmentStorage
	// brokers are those that the network has been told of.
	brokers []*statepb.Broker
	// confirmed is the Confirmed of every running replica's placement. Their leaders read it.
	confirmed atomic.Uint64
}

func newReplicas(self statemachine.Member, env Environment, dir string, m *member, logger *slog.Logger) (*replicas, error) {
	r := &replicas{
		self: self, dir: dir, member: m, logger: logger, sleepAfter: env.SleepAfter,
		pool: segment.NewPool(segment.PoolConfig{
			FS: env.FS, MaxOpenFiles: min(descriptors(segmentPercent), maxOpenFiles), TailCacheBytes: tailCacheBytes, OnSync: m.host.Counters().Sync.Since,
		}),
		indexes: partition.NewCache(indexCacheBytes),
		stored:  map[string]*replication.SegmentStorage{},
	}
	names, err := env.FS.ReadDir(dir)
	for _, name := range names {
		r.storage(name)
	}
	return r, err
}

func (r *replicas) storage(group string) *replication.SegmentStorage {
	if r.stored[group] == nil {
		r.stored[group] = replication.NewSegmentStorage(r.pool, filepath.Join(r.dir, group))
	}
	return r.stored[group]
}

// follow visits only the topics that have changed, or creating many would be quadratic.
func (r *replicas) follow(ctx context.Context) {
	// reached is the view that the replicas agree with, or nil if all of them must be visited.
	var reached *metadata.View
	for ctx.Err() == nil {
		changed, pause := r.member.replica.Changed(), time.Hour
		view := r.member.metadata.View()
		r.updateBrokers(view)
		changes := view.Since(reached)
		opened, unwanted := r.open(ctx, view, changes.Placed)
		removed := (!unwanted && len(changes.Deleted) == 0) || r.removeUnwanted(ctx, view)
		if ctx.Err() != nil {
			return
		}
		// Each replica that still runs has now been given this view's placement, or an equal one.
		r.confirmed.Store(view.Index())
		reached = view
		if !opened || !removed {
			reached = nil
		}
		if !removed {
			pause = time.Second
		}
		wait.For(ctx, changed, pause)
	}
}

func (r *replicas) updateBrokers(view *metadata.View) {
	for _, broker := range r.brokers {
		if view.Broker(broker.GetId()) == nil {
			r.member.network.Forget(broker.GetId())
		}
	}
	r.brokers = view.Brokers()
	for _, broker := range r.brokers {
		r.member.network.SetAddress(broker.GetId(), broker.GetAddress())
	}
	r.member.host.Group(metadata.GroupID).Place(view.OwnPlacement())
}

// open starts or updates the node's replicas of some topics. It reports whether all of
// them run, and whether the node stores any other replica of those topics.
func (r *replicas) open(ctx context.Context, view *metadata.View, topics []*metadata.Topic) (opened, unwanted bool) {
	var opens errgroup.Group
	opens.SetLimit(parallelOpens)
	for _, topic := range topics {
		for i, placement := range topic.GetPartitions() {
			id := topic.GroupID(int32(i))
			if !metadata.Hosts(placement, r.self.Node) || ctx.Err() != nil {
				unwanted = unwanted || r.stored[id] != nil
				continue
			}
			storage, wanted := r.storage(id), view.Placement(placement)
			wanted.Confirmed = &r.confirmed
			if g := r.member.host.Group(id); g != nil {
				g.Place(wanted)
				configure(topic, storage, g.Machine())
				continue
			}
			spec := r.spec(id, topic, placement)
			configure(topic, storage, spec.Machine)
			opens.Go(func() error {
				_, err := r.member.host.Open(spec, wanted)
				return err
			})
		}
	}
	err := opens.Wait()
	if err != nil {
		r.logger.Error("cannot open a replica", "error", err)
	}
	return err == nil, unwanted
}

func (r *replicas) spec(id string, topic *metadata.Topic, placement *statepb.Placement) replication.Spec {
	spec := replication.Spec{ID: id, Storage: r.storage(id), CheckpointAfter: checkpointAfter, LazyFollowers: true}
	if topic.GetId() == metadata.CoordinatorsID {
		spec.NewMachine = func() statemachine.Machine { return coordstate.NewMachine() }
		spec.Gate = r.member.replica.Gate(new(statepb.CoordinatorCommand))
	} else {
		spec.NewMachine = func() statemachine.Machine {
			p := partition.New(r.indexes)
			p.UseTier(r.member.remote)
			return p
		}
		spec.Gate = r.member.replica.Gate(new(statepb.PartitionCommand))
		spec.Counters = r.member.host.Counters().Topics.Of(topic.GetId())
		spec.SleepAfter = r.sleepAfter
	}
	spec.Machine = spec.NewMachine()
	for _, founder := range placement.GetFounders() {
		spec.Founders = append(spec.Founders, statemachine.MemberFrom(founder))
	}
	return spec
}

// configure applies the settings that only shape the files, and so need not be replicated.
func configure(topic *metadata.Topic, storage *replication.SegmentStorage, machine statemachine.Machine) {
	if p, ok := machine.(*partition.Partition); ok {
		p.SetSegmentAge(topic.Settings.SegmentMs)
		storage.SetSegmentBytes(topic.Settings.SegmentBytes)
	} else {
		storage.SetSegmentBytes(coordinatorSegmentBytes)
	}
}

type fate int

const (
	kept fate = iota
	deleted
	movedAway
)

// fateOf asks for an explicit record. A replica of which the metadata says nothing is kept.
func (r *replicas) fateOf(view *metadata.View, group string) fate {
	dash := strings.LastIndexByte(group, '-')
	number, err := strconv.Atoi(group[dash+1:])
	if dash < 0 || err != nil {
		return kept
	}
	topic := view.TopicByID(group[:dash])
	switch {
	case view.Deleted(group[:dash]):
		return deleted
	case group[:dash] == metadata.CoordinatorsID:
		topic = view.Coordinators()
	case topic == nil:
		return kept
	}
	if partitions := topic.GetPartitions(); number < len(partitions) && !metadata.Hosts(partitions[number], r.self.Node) {
		return movedAway
	}
	return kept
}

// removeUnwanted reports whether it is done.
func (r *replicas) removeUnwanted(ctx context.Context, view *metadata.View) bool {
	var stopped []string
	mustSync := false
	for group := range r.stored {
		if fate := r.fateOf(view, group); fate != kept {
			r.member.host.Stop(group)
			stopped, mustSync = append(stopped, group), mustSync || fate == movedAway
		}
	}
	// This view may predate a move back to this node. The replicas are stopped
	// first, so that they cannot take part in a move that comes after the new one.
	if mustSync {
		var err error
		if view, err = r.member.metadata.Sync(ctx); err != nil {
			return false
		}
	}
	done := true
	for _, group := range stopped {
		fate, storage := r.fateOf(view, group), r.stored[group]
		if fate == kept || ctx.Err() != nil {
			continue
		}
		if err := r.member.host.Remove(group, storage, fate == deleted); err != nil {
			r.logger.Error("cannot remove a replica", "replica", group, "error", err)
			done = false
			continue
		}
		delete(r.stored, group)
	}
	return done
}
