package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// addPartitionsTimeout bounds the attempt to add partitions in one call. After it, each leader adds its own.
const addPartitionsTimeout = time.Second

var (
	errTxnOver = failure("the transaction is over: a Txn is good only until its function returns", ErrTransactionEnded)
	errNoTxn   = invalid("there is no transaction: Batch.Txn needs Group.Run with the guarantee ExactlyOnce")
)

// Txn is one transaction. A failure of any of its methods, or of any record,
// aborts it, whether or not the caller passes the error on. It is safe for
// concurrent use until the function that it was given to returns.
type Txn struct {
	owner *TransactionalProducer
	ref   *pb.Transaction
	usual []*pb.TopicPartition
	// writes counts the calls that may have added something to it.
	writes atomic.Int64

	// The producer's lock guards these.
	written          map[*sendQueue]bool
	addingPartitions bool // nothing is sent meanwhile
	over             bool
	abortCause       error

	staging wait.Lock // held for the whole of CommitOffsets, so that the end cannot overtake it
	staged  map[*Group]positions
	// stagedLone means that CommitGroupOffsets may have reached the cluster.
	stagedLone bool
}

// Enqueue is like [Producer.Enqueue]. The commit waits for the acknowledgement.
func (tx *Txn) Enqueue(ctx context.Context, r Record) (Ack, error) {
	if tx == nil {
		return Ack{}, errNoTxn
	}
	tx.writes.Add(1)
	ack, err := tx.owner.producer.enqueue(ctx, r, tx)
	return ack, tx.fail(err)
}

// Send enqueues a record and waits for its position. Committed reads see it only after the commit.
func (tx *Txn) Send(ctx context.Context, r Record) (Position, error) {
	ack, err := tx.Enqueue(ctx, r)
	if err != nil {
		return Position{}, err
	}
	position, err := ack.Wait(ctx)
	return position, tx.fail(err)
}

// CommitOffsets makes the batches count as processed if, and only if, the
// transaction commits. They come from a [Group] of the same client. Pass every
// batch, in order, in one call or several: so that no record is skipped or
// processed twice, each must begin where its partition's last commit or batch ended.
func (tx *Txn) CommitOffsets(ctx context.Context, batches ...Batch) error {
	if tx == nil {
		return errNoTxn
	}
	tx.staging.Lock()
	defer tx.staging.Unlock()
	if err := tx.refusal(); err != nil {
		return err
	}
	tx.writes.Add(1)
	batches, err := committable(batches)
	if err != nil {
		return tx.fail(err)
	}
	added := map[*Group]positions{}
	for _, b := range batches {
		if err := tx.stage(b, added); err != nil {
			return tx.fail(err)
		}
	}
	for g, reached := range added {
		if err := g.sendOffsets(ctx, reached, &pb.CommitOffsetsRequest{Transaction: tx.ref}); err != nil {
			return tx.fail(err)
		}
	}
	return nil
}

// CommitGroupOffsets is [Client.CommitOffsets] that takes effect if, and only if,
// the transaction commits. It is for a reader that is not a member of the group. Nothing
// checks that the offsets follow on, and only the transactional id fences a second reader.
func (tx *Txn) CommitGroupOffsets(ctx context.Context, group string, offsets ...GroupOffset) error {
	if tx == nil {
		return errNoTxn
	}
	tx.staging.Lock()
	defer tx.staging.Unlock()
	if err := tx.refusal(); err != nil || len(offsets) == 0 {
		return err
	}
	tx.stagedLone = true
	tx.writes.Add(1)
	wire, subjects := offsetsToWire(offsets)
	req := &pb.CommitOffsetsRequest{Group: group, Offsets: wire, Transaction: tx.ref}
	_, err := callAbout(ctx, tx.owner.producer.client, writing, pb.BrokerServiceClient.CommitOffsets, req, subjects...)
	return tx.fail(err)
}

// refusal returns why the transaction takes no more offsets, or nil.
func (tx *Txn) refusal() error {
	p := tx.owner.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if tx.over {
		return errTxnOver
	}
	return tx.abortCause
}

// stage checks that b follows on exactly, and notes its end in tx.staged and in added.
func (tx *Txn) stage(b Batch, added map[*Group]positions) error {
	a, g := b.assignment, b.assignment.group
	if g.client != tx.owner.producer.client {
		return invalid("the batch of topic %q came through another Client; join the group and make the producer with the same one", b.Topic)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.partner = tx.owner
	switch reached := max(a.committed, tx.staged[g][a]); {
	case a.gone != nil:
		return a.gone
	case a.stagedBy != nil && a.stagedBy != tx:
		return a.wrap(fmt.Errorf("the open transaction of %q holds its offset; commit a partition's batches in one transaction at a time", a.stagedBy.owner.id))
	case a.unsure:
		return a.wrap(fmt.Errorf("the batch at offset %d may have been committed by a transaction whose outcome is unknown; go on to the next batch", b.first))
	case reached < b.after:
		return b.wouldSkip(reached)
	case reached > b.first:
		return a.wrap(fmt.Errorf("the batch at offset %d would be processed twice: the records before %d are accounted for", b.first, reached))
	}
	a.stagedBy = tx
	for _, byGroup := range []map[*Group]positions{tx.staged, added} {
		if byGroup[g] == nil {
			byGroup[g] = positions{}
		}
		byGroup[g][a] = a.stretch(b.Next.Offset)
	}
	return nil
}

// fail makes the transaction abort unless err is nil, and returns err.
func (tx *Txn) fail(err error) error {
	if err != nil {
		p := tx.owner.producer
		p.mu.Lock()
		defer p.mu.Unlock()
		tx.abortCause = cmp.Or(tx.abortCause, err)
	}
	return err
}

func (tx *Txn) writeCount() int64 {
	if tx == nil {
		return 0
	}
	return tx.writes.Load()
}

// mustAbort returns why the transaction cannot commit, or nil.
func (tx *Txn) mustAbort() error {
	p := tx.owner.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	return tx.abortCause
}

// seal takes no more writes, and leaves none outstanding. It returns cause, or
// else why the transaction cannot commit, or nil once everything is acknowledged.
func (tx *Txn) seal(ctx context.Context, cause error) error {
	p := tx.owner.producer
	tx.staging.Lock()
	p.mu.Lock()
	tx.over = true
	p.wakeEnqueuers()
	cause = cmp.Or(cause, tx.abortCause, ctx.Err())
	p.mu.Unlock()
	tx.staging.Unlock()
	if cause == nil {
		err := p.Flush(ctx)
		cause = cmp.Or(tx.mustAbort(), err)
	}
	if cause != nil {
		p.abort(failure("the transaction was aborted", ErrAborted))
	}
	return cause
}

// markUnsure keeps the members from going on until they have learned where they stand.
func (tx *Txn) markUnsure() {
	for g, reached := range tx.staged {
		g.mu.Lock()
		for a := range reached {
			a.unsure = true
		}
		g.unprepared = true
		g.mu.Unlock()
	}
}

// unstage lets other transactions have the assignments, which must already reflect this one's outcome.
func (tx *Txn) unstage() {
	for g, reached := range tx.staged {
		g.mu.Lock()
		for a := range reached {
			a.stagedBy = nil
		}
		g.mu.Unlock()
	}
}

// writesTo is told of each new batch, under the producer's lock.
func (tx *Txn) writesTo(q *sendQueue) {
	if tx.written[q] {
		return
	}
	tx.written[q] = true
	q.next = batch.Producer{ID: tx.ref.GetProducerId(), Epoch: int16(tx.ref.GetEpoch())}
	if len(tx.written) == 1 && slices.ContainsFunc(tx.usual, func(p *pb.TopicPartition) bool { return p.GetTopic() == q.Topic }) {
		tx.addingPartitions = true
		q.producer.goroutines.Go(tx.addUsualPartitions)
	}
}

// addUsualPartitions adds partitions in one round through the coordinator, where their
// leaders would take one each. Batches fill meanwhile.
func (tx *Txn) addUsualPartitions() {
	p := tx.owner.producer
	ctx, cancel := context.WithTimeout(p.life, addPartitionsTimeout)
	defer cancel()
	// Whatever is wrong, the writes will find it too.
	_, _ = call(ctx, p.client, writing, pb.BrokerServiceClient.AddPartitions, &pb.AddPartitionsRequest{Transaction: tx.ref, Partitions: tx.usual})
	p.mu.Lock()
	defer p.mu.Unlock()
	tx.addingPartitions = false
	for q := range p.busyQueues() {
		q.advance()
	}
}

// broadPartitions returns the partitions written to, in the topics where that was
// most of them. A guess from fewer would mostly buy needless markers.
func (tx *Txn) broadPartitions() (partitions []*pb.TopicPartition) {
	counts := map[*topicQueues]int{}
	for q := range tx.written {
		counts[q.parent]++
	}
	for q := range tx.written {
		if route := q.parent.route.Load(); route.gone == nil && 2*counts[q.parent] > len(route.leaders) {
			partitions = append(partitions, &pb.TopicPartition{Topic: q.Topic, Partition: q.Partition})
		}
	}
	if len(partitions) < 2 {
		return nil
	}
	return partitions
}
