package served

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/forward"
)

// Reader is the one way to a partition's records and offsets, for every protocol. There is none without
// the read barrier. Offsets only grow, so one barrier is enough: nothing that a Reader reports later is
// older than what was acknowledged before it was opened. It fails with errcode.NotLeader once its term is over.
type Reader struct {
	// On a follower, Partition has no leader, and only the methods in this file may be used.
	*Partition
	source source
	state  *partition.Partition
	// failures is nil for a forwarded request, since the broker that the client asked counts those.
	failures *counters.Errors
}

func (p *Partition) openReader(ctx context.Context, failures *counters.Errors) (r *Reader, err error) {
	err = p.leader.Read(ctx, func(state *partition.Partition) error {
		r = &Reader{p, p.leader, state, failures}
		return nil
	})
	return r, err
}

// serveRead is forward.Serve for a method of a Reader.
func serveRead[Request, Response proto.Message](e *env, read func(*Reader, context.Context, Request) (Response, error)) forward.Method[Request, Response] {
	return forward.Serve(e.terms, forward.Reads, func(p *Partition, ctx context.Context, request Request) (response Response, err error) {
		err = p.leader.Read(ctx, func(state *partition.Partition) (err error) {
			response, err = read(&Reader{Partition: p, source: p.leader, state: state}, ctx, request)
			return err
		})
		return response, err
	})
}

// Term is the Raft term of the partition's leader.
func (r *Reader) Term() uint64 { return r.source.Term() }

// Offsets returns the partition's bounds.
func (r *Reader) Offsets() (partition.Offsets, error) {
	offsets := r.state.Offsets()
	return offsets, r.source.AfterRead(nil)
}

// Read returns stored batches, transaction markers and aborted ones included.
func (r *Reader) Read(ctx context.Context, request partition.ReadRequest) (partition.ReadResult, error) {
	began := time.Now()
	result, err := r.state.Read(ctx, r.source.History(), request)
	err = r.source.AfterRead(err)
	switch {
	case err == nil && len(result.Batches) > 0:
		r.source.Counters().Read.Since(began)
	case errcode.CodeOf(err) == errcode.DataDamaged:
		r.tiering.suspect.Store(request.Offset + 1)
	case errcode.CodeOf(err) == errcode.OutOfRange:
		r.source.TopicCounters().OutOfRange.Add(1)
		if request.Offset >= 0 && request.Offset < result.LogStart {
			r.source.TopicCounters().Lost.Add(uint64(r.losses.add(request.Offset, result.LogStart)))
		}
	}
	return result, countFailure(ctx, r.failures, err)
}

// Tiers says where the partition's records are.
func (r *Reader) Tiers() partition.Tiers { return r.state.Tiers() }

// warm is partition.Warm. It leaves a failure for the read to meet, which finds it without waiting.
func (r *Reader) warm(ctx context.Context, offset int64) {
	_ = r.state.Warm(ctx, r.source.History(), offset)
}

// CountSent counts the records between two offsets of a result as fetched. Read does not, since its caller may drop them.
func (r *Reader) CountSent(result partition.ReadResult, from, to int64) {
	var records, bytes int
	for _, b := range result.Batches {
		if b.Offset < to && result.Visible(b) {
			// A compacted batch has fewer records than offsets.
			records += int(min(int64(b.Header.Count), min(b.End(), to)-max(b.Offset, from)))
			bytes += len(b.Data)
		}
	}
	r.source.TopicCounters().Fetched.Add(records, bytes)
}

// SeekTime returns the first record at or after a time.
func (r *Reader) SeekTime(ctx context.Context, clock partition.Clock, timeMs int64) (partition.Hit, error) {
	hit, err := r.state.Seek(ctx, r.source.History(), clock, timeMs)
	return hit, r.source.AfterRead(err)
}

// SeekLatest returns the first of the records with the latest time (KIP-734).
func (r *Reader) SeekLatest(ctx context.Context, clock partition.Clock) (partition.Hit, error) {
	if clock == partition.EventTime {
		hit, err := r.state.SeekLatestEvent(ctx, r.source.History())
		return hit, r.source.AfterRead(err)
	}
	offsets, err := r.Offsets()
	if err != nil {
		return partition.Hit{}, err
	}
	// Append times never go back, so the last batch has the latest.
	last, err := r.Read(ctx, partition.ReadRequest{Offset: max(offsets.HighWatermark-1, offsets.LogStart), MaxBytes: 1})
	if err != nil || len(last.Batches) == 0 {
		return partition.Hit{}, err
	}
	return r.SeekTime(ctx, clock, last.Batches[0].AppendTimeMs)
}

// EpochAt returns the term in which an offset was written, or 0 if that is not known.
func (r *Reader) EpochAt(offset int64) uint64 { return r.state.EpochAt(offset) }

// EpochEnd returns the last term up to the given one that the log knows of, and the offset at which it ended (KIP-101).
func (r *Reader) EpochEnd(term uint64) (found uint64, endOffset int64, err error) {
	found, endOffset = r.state.EpochEnd(term)
	if term == r.Term() {
		found = term // whether or not it has stored anything yet
	}
	return found, endOffset, r.source.AfterRead(nil)
}

// Watch calls notify, which must not wait, whenever the offsets may have moved, and when the term ends. No goroutine waits meanwhile.
func (r *Reader) Watch(notify func()) (stop func()) {
	stopChanges, stopTerm := r.state.Watch(notify), r.source.AfterTerm(notify)
	return func() {
		stopChanges()
		stopTerm()
	}
}

// losses spans all the offsets of a partition that readers have been told are gone.
type losses struct {
	mu       sync.Mutex
	from, to int64
}

// add returns how many of the offsets lie outside the span so far, so that a retry counts nothing.
func (l *losses) add(from, to int64) (fresh int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to == 0 {
		l.from, l.to = from, from
	}
	fresh = max(min(l.from, to)-from, 0) + max(to-max(l.to, from), 0)
	l.from, l.to = min(l.from, from), max(l.to, to)
	return fresh
}
