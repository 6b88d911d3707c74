package served

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// What a partition remembers must be the same on every replica, so a broker cannot drop producers to suit
// its own memory. It counts those of all its replicas, and tells their leaders, itself among them:
//
//   - From half of its limit on, it has each partition forget those that are past the retry window, down to half of its share.
//   - At its limit, a new producer waits, unless the partition has less than its share.
//
// So a crowd on some partitions does not close the others, and old producers never keep new ones out. The
// shares come to half of the limit, and are on top of it.

// defaultMaxProducers take about 80 MiB if each wrote one batch.
const defaultMaxProducers = 1_000_000

// pressureLife is how long a leader heeds a follower that is full, which says so again in each round.
const pressureLife = 5 * time.Second

// fullFollower is the last word of a follower whose broker is at its limit.
type fullFollower struct {
	*statepb.ProducerPressure
	until time.Time
}

// producerBudget is the node's count as of the last round of maintenance.
type producerBudget struct {
	limit int64
	held  atomic.Int64
	// share is for each replica.
	share   atomic.Int64
	relieve forward.Method[*statepb.ProducerPressure, *statepb.PartitionResult]
}

// checkRoomFor refuses the first batch of a producer that the partition or the node has no room for.
func (p *Partition) checkRoomFor(producerID, nowMs int64) error {
	state, budget := p.leader.Applied(), &p.producers
	isBeyond := func(share int64) bool {
		return producerID >= 0 && !state.Remembers(producerID) && int64(state.Producers()) >= share
	}
	if budget.held.Load() >= budget.limit && isBeyond(budget.share.Load()) {
		return p.errBrokerFull(p.Self.Node)
	}
	if full := p.fullFollower.Load(); full != nil && time.Now().Before(full.until) && isBeyond(full.GetShare()) {
		return p.errBrokerFull(full.GetBroker())
	}
	return state.CheckRoomFor(producerID, nowMs)
}

func (p *Partition) errBrokerFull(broker int32) error {
	return errcode.New(errcode.Unavailable,
		"the partitions of broker %d remember %d producers, so a new one must wait up to 15 minutes: keep producers open and reuse them", broker, p.producers.limit)
}

// relieve does what a replica's broker needs of the partition.
func (p *Partition) relieve(ctx context.Context, pressure *statepb.ProducerPressure) (*statepb.PartitionResult, error) {
	keep, nowMs := pressure.GetShare()/2, p.leader.Now().UnixMilli()
	if pressure.GetFull() && pressure.GetBroker() != p.Self.Node {
		p.fullFollower.Store(&fullFollower{pressure, time.Now().Add(pressureLife)})
	}
	if !p.leader.Applied().CanForgetProducers(int(keep), nowMs) {
		return new(statepb.PartitionResult), nil
	}
	forget := &statepb.PartitionCommand_ForgetProducers{ForgetProducers: &statepb.ForgetProducers{Keep: uint32(keep)}}
	return p.commit(ctx, &statepb.PartitionCommand{TimeMs: nowMs, Kind: forget}, nil)
}

// boundProducers counts the node's producers, and tells the partitions' leaders if they are many.
func (s *env) boundProducers(ctx context.Context, view *metadata.View) {
	type replica struct {
		group string
		*partition.Partition
	}
	var replicas []replica
	var held int64
	for _, topic := range view.Topics() {
		for number, placement := range topic.GetPartitions() {
			if !metadata.Hosts(placement, s.Self.Node) {
				continue
			}
			id := topic.GroupID(int32(number))
			if group := s.Host.Group(id); group != nil {
				r := replica{id, group.Machine().(*partition.Partition)}
				replicas, held = append(replicas, r), held+int64(r.Producers())
			}
		}
	}
	share := max(s.producers.limit/2/int64(max(len(replicas), 1)), 2)
	s.producers.share.Store(share)
	s.producers.held.Store(held)
	if held < s.producers.limit/2 || !s.keepsRecentProducers() {
		return
	}
	pressure, nowMs := &statepb.ProducerPressure{Broker: s.Self.Node, Share: share, Full: held >= s.producers.limit}, s.Now().UnixMilli()
	due := slices.DeleteFunc(replicas, func(r replica) bool {
		_, led := s.Host.LeaderOf(r.group)
		closes := pressure.GetFull() && int64(r.Producers()) >= share
		return !led || (!closes && !r.CanForgetProducers(int(share/2), nowMs))
	})
	forward.Each(due, func(_ int, r replica) {
		ctx, cancel := unlessStalled(ctx)
		defer cancel()
		_, _ = s.producers.relieve(ctx, r.group, pressure) // the next round tries again
	})
}

// DescribeProducers returns those that a partition remembers, from its leader (KIP-664).
func (s *Reads) DescribeProducers(ctx context.Context, request *api.DescribeProducersRequest) (*api.DescribeProducersResponse, error) {
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), "", request.GetPartition())
	if err == nil {
		err = s.Metadata.View().CheckLevel(metadata.LevelEpochBumps, "describing producers")
	}
	if err != nil {
		return nil, err
	}
	return s.producerList(ctx, topic.GroupID(request.GetPartition()), request)
}

func (r *Reader) listProducers(_ context.Context, request *api.DescribeProducersRequest) (*api.DescribeProducersResponse, error) {
	if request.ProducerId == nil {
		return &api.DescribeProducersResponse{Producers: r.state.DescribeProducers()}, nil
	}
	response := new(api.DescribeProducersResponse)
	if status := r.state.DescribeProducer(request.GetProducerId()); status != nil {
		response.Producers = append(response.Producers, status)
	}
	return response, nil
}
