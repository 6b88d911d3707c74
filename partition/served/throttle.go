package served

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// Offsets of any age can let a batch in, since they only grow. To notice a seek, they are renewed in the background.
	renewAfter = time.Second
	// Offsets must be this fresh to keep one out.
	refuseWithin = 10 * time.Millisecond
	// maxOvertaking transactions can begin over the limit behind one that is open.
	maxOvertaking = 16
	// maxSkipBytes bounds what one write reads to find a group's next record.
	maxSkipBytes  = 4 << 20
	skipReadBytes = 64 << 10
)

// propose appends a producer's batch, or refuses it while a protected group is too far behind.
// A refusal costs the log nothing, and the stream that the batch came on at most one question to a coordinator.
func (p *Partition) propose(ctx context.Context, request *api.ProduceRequest, header batch.Header, proposal replication.Proposal) {
	topic := p.Metadata.View().Topic(request.GetTopic())
	if topic == nil || topic.MaxLag() == 0 {
		p.leader.Propose(proposal)
		return
	}
	done := proposal.Done
	if err := p.admit(ctx, topic, request.GetPartition(), header); err != nil {
		done(nil, err)
		return
	}
	proposal.Done = func(result proto.Message, err error) {
		p.throttle.leave(header)
		done(result, err)
	}
	p.leader.Propose(proposal)
}

func (p *Partition) admit(ctx context.Context, topic *metadata.Topic, number int32, header batch.Header) error {
	state, maxLag := p.leader.Applied(), topic.MaxLag()
	if _, ok := p.throttle.enter(state, header, p.committed.slowest(ctx, topic, number, renewAfter, false).offset, maxLag); ok {
		return nil
	}
	slowest := p.committed.slowest(ctx, topic, number, refuseWithin, true)
	position := p.throttle.nextRecord(ctx, p.leader, slowest.offset)
	lag, ok := p.throttle.enter(state, header, position, maxLag)
	if ok {
		return nil
	}
	var note string
	if offsets := state.Offsets(); !slowest.current {
		note = "; that is as far as is known, since its coordinator does not answer"
	} else if position >= offsets.LastStable && offsets.LastStable < offsets.HighWatermark {
		note = fmt.Sprintf("; it waits for the open transaction at offset %d", offsets.LastStable)
	} else if !slowest.started {
		note = "; it has no offset there, so commit one or seek the group"
	}
	return errcode.New(errcode.GroupBehind, "group %q is %d records behind in partition %d of topic %q, which has protect.max.lag=%d%s",
		slowest.group, lag, number, topic.GetName(), maxLag, note)
}

// lagThrottle keeps batches out of a partition while a reader is too far behind.
type lagThrottle struct {
	mu sync.Mutex
	// pending counts the records that were let in and are not yet applied.
	pending int64
	// opening counts such batches of transactions, by producer id.
	opening map[int64]int
	// overtaking counts the transactions that began over the limit while the stable offset was stuckAt.
	stuckAt    int64
	overtaking int

	// skipMu is held for I/O. From blankFrom up to blankTo there is no record to read.
	skipMu             sync.Mutex
	blankFrom, blankTo int64
	// atRecord means that the batch at blankTo has some.
	atRecord bool
}

// enter lets a batch in while a reader at position lags by less than maxLag. The batch's own size does
// not count, or one larger than the limit would never pass. Call leave once it is applied or has failed.
func (t *lagThrottle) enter(p *partition.Partition, header batch.Header, position, maxLag int64) (lag int64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	offsets := p.Offsets()
	position = min(max(position, offsets.LogStart), offsets.HighWatermark)
	lag = offsets.HighWatermark + t.pending - position
	// A reader cannot pass an open transaction, so one that has begun here must be able to finish.
	if lag >= maxLag && t.opening[header.ProducerID] == 0 && !p.Continues(header) {
		if t.stuckAt != offsets.LastStable {
			t.stuckAt, t.overtaking = offsets.LastStable, 0
		}
		// The transaction that the reader waits for may be waiting for this one in another partition.
		// It may also have been abandoned, so only a few get in on these grounds.
		if !header.Transactional() || position < offsets.LastStable || t.overtaking == maxOvertaking {
			return lag, false
		}
		t.overtaking++
	}
	t.pending += int64(header.Count)
	if header.Transactional() {
		if t.opening == nil {
			t.opening = map[int64]int{}
		}
		t.opening[header.ProducerID]++
	}
	return lag, true
}

func (t *lagThrottle) leave(header batch.Header) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending -= int64(header.Count)
	if invariants.Enabled && t.pending < 0 {
		invariants.Violated("%d more records have left the lag throttle than entered it", -t.pending)
	}
	if header.Transactional() {
		t.opening[header.ProducerID]--
		if t.opening[header.ProducerID] == 0 {
			delete(t.opening, header.ProducerID)
		}
	}
}

// nextRecord moves a committed offset past the markers and aborted records that follow it.
// Many consumers commit only what they were handed, and would never pass those by themselves.
// A long stretch is crossed over several calls.
func (t *lagThrottle) nextRecord(ctx context.Context, leader *forward.Term[*partition.Partition], committed int64) int64 {
	t.skipMu.Lock()
	defer t.skipMu.Unlock()
	p := leader.Applied()
	committed = max(committed, p.Offsets().LogStart)
	if committed < t.blankFrom || committed > t.blankTo {
		t.blankFrom, t.blankTo, t.atRecord = committed, committed, false
	}
	request := partition.ReadRequest{MaxBytes: skipReadBytes, Committed: true}
	for bytes := 0; !t.atRecord && bytes < maxSkipBytes; {
		request.Offset = t.blankTo
		result, err := p.Read(ctx, leader.History(), request)
		if leader.AfterRead(err) != nil || len(result.Batches) == 0 {
			break
		}
		for _, b := range result.Batches {
			t.atRecord = result.Visible(b)
			if t.atRecord {
				break
			}
			t.blankTo, bytes = b.End(), bytes+len(b.Data)
		}
		request.Resume = result.Resume
	}
	return t.blankTo
}
