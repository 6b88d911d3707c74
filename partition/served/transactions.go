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
// partition to the transaction, except for a Kafka producer, for which that is done already: by itself, or by EnlistKafka.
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
	key := enlistment{partition: id, producerID: header.ProducerID, epoch: header.ProducerEpoch}
	if p.enlisted.has(key) {
		return nil
	}
	if err = p.coordinators.Transactions.Enlist(ctx, ref(), id.Ref()); err == nil {
		p.enlisted.add(key)
	}
	return err
}

// EnlistKafka adds partitions to the transaction of a Kafka producer that is about to write to them (KIP-890).
// It takes all those of a request, so that they share one entry in the coordinator's log.
func (s *Writes) EnlistKafka(ctx context.Context, ref *statepb.TransactionRef, partitions []metadata.PartitionID) error {
	key := func(id metadata.PartitionID) enlistment {
		return enlistment{partition: id, producerID: ref.GetProducerId(), epoch: int16(ref.GetEpoch()), kafka: true}
	}
	var missing []*statepb.PartitionRef
	for _, id := range partitions {
		// Neither is enough alone. What is open may be an earlier transaction of the epoch, in the first
		// protocol, that still waits for its marker. And one that was enlisted may have ended without a bump.
		if !s.enlisted.has(key(id)) || !s.isOpen(id, ref) {
			missing = append(missing, id.Ref())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := s.coordinators.Transactions.EnlistKafka(ctx, ref, missing...); err != nil {
		return countFailure(ctx, &s.Host.Counters().ProduceErrors, err)
	}
	for _, p := range missing {
		s.enlisted.add(key(metadata.IDOf(p)))
	}
	return nil
}

// isOpen reports whether this node leads a partition in which a transaction of that epoch is open.
func (s *Writes) isOpen(id metadata.PartitionID, ref *statepb.TransactionRef) bool {
	p := s.terms.Leading(id.RaftGroup())
	if p == nil {
		return false
	}
	open, ok := p.leader.Applied().OpenTransaction(ref.GetProducerId())
	return ok && open.Epoch == ref.GetEpoch()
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
	// kafka keeps a gRPC write, which carries no serial, from resting on what was done for a Kafka producer.
	kafka bool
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
