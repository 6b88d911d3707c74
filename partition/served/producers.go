package served

import (
	"context"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/forward"
)

// What a partition remembers must be the same on every replica, so a broker cannot drop producers to suit
// its own memory. It counts those of all its replicas, and acts where it leads:
//
//   - From half of its limit on, it has each partition forget those that are past the retry window, down to half of its share.
//   - At its limit, a new producer waits, unless the partition has less than its share.
//
// So a crowd on some partitions does not close the others, and old producers never keep new ones out. The
// shares come to half of the limit, and are on top of it.

// defaultMaxProducers take about 80 MiB if each wrote one batch.
const defaultMaxProducers = 1_000_000

// producerBudget is the node's count as of the last round of maintenance.
type producerBudget struct {
	limit int64
	held  atomic.Int64
	// share is for each replica.
	share atomic.Int64
}

// checkRoomFor refuses the first batch of a producer that the partition or the node has no room for.
func (p *Partition) checkRoomFor(producerID, nowMs int64) error {
	state, budget := p.leader.Applied(), &p.producers
	if producerID >= 0 && budget.held.Load() >= budget.limit && !state.Remembers(producerID) && int64(state.Producers()) >= budget.share.Load() {
		return errcode.New(errcode.Unavailable,
			"the partitions of broker %d remember %d producers, so a new one must wait up to 15 minutes: keep producers open and reuse them", p.Self.Node, budget.limit)
	}
	return state.CheckRoomFor(producerID, nowMs)
}

// boundProducers counts the node's producers, and has old ones forgotten if they are many.
func (s *env) boundProducers(ctx context.Context, view *metadata.View) {
	var held, replicas int64
	for _, topic := range view.Topics() {
		for number, placement := range topic.GetPartitions() {
			if !metadata.Hosts(placement, s.Self.Node) {
				continue
			}
			if group := s.Host.Group(topic.GroupID(int32(number))); group != nil {
				held, replicas = held+int64(group.Machine().(*partition.Partition).Producers()), replicas+1
			}
		}
	}
	share := max(s.producers.limit/2/max(replicas, 1), 2)
	s.producers.share.Store(share)
	s.producers.held.Store(held)
	if held < s.producers.limit/2 || !s.keepsRecentProducers() {
		return
	}
	var due []*Partition
	for _, topic := range view.Topics() {
		for _, p := range s.leading(topic) {
			if p.leader.Applied().CanForgetProducers(int(share/2), p.leader.Now().UnixMilli()) {
				due = append(due, p)
			}
		}
	}
	forward.Each(due, func(_ int, p *Partition) {
		ctx, cancel := unlessStalled(ctx)
		defer cancel()
		forget := &statepb.PartitionCommand_ForgetProducers{ForgetProducers: &statepb.ForgetProducers{Keep: uint32(share / 2)}}
		_, _ = p.commit(ctx, &statepb.PartitionCommand{TimeMs: p.leader.Now().UnixMilli(), Kind: forget}, nil) // the next round tries again
	})
}
