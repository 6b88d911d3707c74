package served

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/forward"
)

// enlist returns once the partition is certain to get the marker of a batch's transaction. It adds the
// partition to the transaction, except for a Kafka producer, which must have done that itself (KIP-890).
func (p *Partition) enlist(ctx context.Context, transactionalID string, id metadata.PartitionID, header batch.Header, command *statepb.AppendBatch) (err error) {
	ref := func() *statepb.TransactionRef {
		return &statepb.TransactionRef{Id: transactionalID, ProducerId: header.ProducerID, Epoch: int32(header.ProducerEpoch)}
	}
	if command.GetKeepsEpoch() {
		// Only a transaction's first batches need ask: one that is open here will get its marker.
		if open, ok := p.leader.Applied().OpenTransaction(header.ProducerID); ok && open.Epoch == int32(header.ProducerEpoch) {
			command.AfterSerial = open.AfterSerial
			return nil
		}
		command.AfterSerial, err = p.coordinators.Transactions.Verify(ctx, ref(), id.Ref())
		return err
	}
	key := enlistment{id, header.ProducerID, header.ProducerEpoch}
	if p.enlisted.has(key) {
		return nil
	}
	if err = p.coordinators.Transactions.Enlist(ctx, ref(), id.Ref()); err == nil {
		p.enlisted.add(key)
	}
	return err
}

// enlisted remembers for a moment which partitions are in which transactions.
// That stays safe after a transaction ends, because its marker fences the epoch.
type enlisted struct {
	mu    sync.Mutex
	since time.Time
	known map[enlistment]bool
}

type enlistment struct {
	partition  metadata.PartitionID
	producerID int64
	epoch      int16
}

const (
	maxEnlisted  = 10_000
	enlistedLife = 5 * time.Second
)

func (e *enlisted) has(key enlistment) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Since(e.since) < enlistedLife && e.known[key]
}

func (e *enlisted) add(key enlistment) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.since) >= enlistedLife || len(e.known) >= maxEnlisted {
		e.since, e.known = time.Now(), map[enlistment]bool{}
	}
	e.known[key] = true
}

// WriteMarker ends a transaction in a partition. Writing it again does no harm.
func (s *Writes) WriteMarker(ctx context.Context, to metadata.PartitionID, marker *statepb.Marker) error {
	_, err := s.mark(ctx, to.RaftGroup(), marker)
	return err
}

func (p *Partition) writeMarker(ctx context.Context, marker *statepb.Marker) (*statepb.PartitionResult, error) {
	if marker.GetCommit() {
		marker.WatermarkMs = watermark.Optional(p.leader.Applied().CommitWatermark(marker.GetProducerId()))
		if writtenMs := p.leader.Applied().LastWriteMs(marker.GetProducerId()); writtenMs > marker.GetCommitTimeMs() {
			marker.OverrunMs = writtenMs
		}
	}
	nowMs := max(p.leader.Now().UnixMilli(), marker.GetCommitTimeMs())
	return p.commit(ctx,
		&statepb.PartitionCommand{TimeMs: nowMs, KeepRecentProducers: p.keepsRecentProducers(), Kind: &statepb.PartitionCommand_Marker{Marker: marker}},
		batch.Marker(marker.GetProducerId(), int16(marker.GetNextEpoch()), marker.GetCommit(), nowMs))
}

// LastAppendMs returns the time of the last append to a partition that this node leads, which no commit may precede.
func (s *Writes) LastAppendMs(ctx context.Context, leader forward.Leader) (timeMs int64, err error) {
	err = s.terms.Of(leader).leader.Read(ctx, func(state *partition.Partition) error {
		timeMs = state.Status().LastAppendMs
		return nil
	})
	return timeMs, err
}
