package service

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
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
func (s *Service) propose(ctx context.Context, request *api.ProduceRequest, leader *replication.Leader, proposal replication.Proposal) {
	topic := s.Metadata.View().Topic(request.GetTopic())
	if topic == nil || topic.MaxLag() == 0 {
		leader.Propose(proposal)
		return
	}
	header, _ := batch.ParseHeader(proposal.Body) // it has been validated
	g, done := s.gates.of(leader), proposal.Done
	if err := s.admit(ctx, g, leader, topic, request.GetPartition(), header); err != nil {
		done(nil, err)
		return
	}
	proposal.Done = func(result proto.Message, err error) {
		g.leave(header)
		done(result, err)
	}
	leader.Propose(proposal)
}

func (s *Service) admit(ctx context.Context, g *gate, leader *replication.Leader, topic *metadata.Topic, number int32, header batch.Header) error {
	p, maxLag := partitionOf(leader), topic.MaxLag()
	if _, ok := g.enter(p, header, s.laggardOf(ctx, topic, number, renewAfter, false).offset, maxLag); ok {
		return nil
	}
	last := s.laggardOf(ctx, topic, number, refuseWithin, true)
	position := g.nextRecord(ctx, leader, last.offset)
	lag, ok := g.enter(p, header, position, maxLag)
	if ok {
		return nil
	}
	var note string
	if offsets := p.Offsets(); !last.confirmed {
		note = "; that is as far as is known, since its coordinator does not answer"
	} else if position >= offsets.Stable && offsets.Stable < offsets.End {
		note = fmt.Sprintf("; it waits for the open transaction at offset %d", offsets.Stable)
	} else if !last.started {
		note = "; it has no offset there, so commit one or seek the group"
	}
	return errcode.New(errcode.GroupBehind, "group %q is %d records behind in partition %d of topic %q, which has protect.max.lag=%d%s",
		last.group, lag, number, topic.GetName(), maxLag, note)
}

// gate lets batches into one partition, for one term.
type gate struct {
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
func (g *gate) enter(p *partition.Partition, header batch.Header, position, maxLag int64) (lag int64, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	offsets := p.Offsets()
	position = min(max(position, offsets.Start), offsets.End)
	lag = offsets.End + g.pending - position
	// A reader cannot pass an open transaction, so one that has begun here must be able to finish.
	if lag >= maxLag && g.opening[header.ProducerID] == 0 && !p.Continues(header) {
		if g.stuckAt != offsets.Stable {
			g.stuckAt, g.overtaking = offsets.Stable, 0
		}
		// The transaction that the reader waits for may be waiting for this one in another partition.
		// It may also have been abandoned, so only a few get in on these grounds.
		if !header.Transactional() || position < offsets.Stable || g.overtaking == maxOvertaking {
			return lag, false
		}
		g.overtaking++
	}
	if g.pending += int64(header.Count); header.Transactional() {
		if g.opening == nil {
			g.opening = map[int64]int{}
		}
		g.opening[header.ProducerID]++
	}
	return lag, true
}

func (g *gate) leave(header batch.Header) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending -= int64(header.Count); header.Transactional() {
		if g.opening[header.ProducerID]--; g.opening[header.ProducerID] == 0 {
			delete(g.opening, header.ProducerID)
		}
	}
}

// nextRecord moves a committed offset past the markers and aborted records that follow it.
// Many consumers commit only what they were handed, and would never pass those by themselves.
// A long stretch is crossed over several calls.
func (g *gate) nextRecord(ctx context.Context, leader *replication.Leader, committed int64) int64 {
	g.skipMu.Lock()
	defer g.skipMu.Unlock()
	p := partitionOf(leader)
	if committed = max(committed, p.Offsets().Start); committed < g.blankFrom || committed > g.blankTo {
		g.blankFrom, g.blankTo, g.atRecord = committed, committed, false
	}
	request := partition.ReadRequest{MaxBytes: skipReadBytes, Committed: true}
	for bytes := 0; !g.atRecord && bytes < maxSkipBytes; {
		request.Offset = g.blankTo
		result, err := p.Read(ctx, leader.History(), request)
		if afterRead(leader, err) != nil || len(result.Batches) == 0 {
			break
		}
		for _, b := range result.Batches {
			if g.atRecord = result.Visible(b); g.atRecord {
				break
			}
			g.blankTo, bytes = b.End(), bytes+len(b.Data)
		}
		request.Resume = result.Resume
	}
	return g.blankTo
}
