package partition

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
)

// Two of replication's kinds of entry.
const (
	kindCommand = 1
	kindNoop    = 2
)

const (
	accepted = errcode.Code(0)
	epochMs  = int64(1_800_000_000_000)
)

var ctx = context.Background()

// replica drives a partition as replication does, over a log in memory.
type replica struct {
	*Partition
	t        testkit.T
	entries  []segment.Entry // entry i has index i+1
	segments []uint64
	lookups  map[uint64][]byte
	saved    segment.Checkpoint
	reads    int
	// readBytes counts the bodies that were read, and onRead precedes each read.
	readBytes int64
	onRead    func()
	scratch   Scratch
	store     *memstore.Store
	tier      *tier.Reader
}

func newReplica(t testkit.T, genesis []byte) *replica {
	r := &replica{t: t, segments: []uint64{1}, lookups: map[uint64][]byte{}, saved: segment.Checkpoint{State: genesis}}
	r.restart()
	return r
}

func (r *replica) next() uint64 { return uint64(len(r.entries)) + 1 }

func (r *replica) Segments() []uint64 { return r.segments }

func (r *replica) Read(_ context.Context, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	r.reads++
	if r.onRead != nil {
		r.onRead()
	}
	if from < r.segments[0] {
		return nil, segment.ErrDropped
	}
	last := from
	for bytes := len(r.entries[from-1].Body); last < to; last++ {
		bytes += len(r.entries[last].Body)
		if bytes > maxBytes {
			break
		}
	}
	for _, entry := range r.entries[from-1 : last] {
		r.readBytes += int64(len(entry.Body))
	}
	return r.entries[from-1 : last], nil
}

func (r *replica) ReadLeased(ctx context.Context, _ *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	return r.Read(ctx, from, to, maxBytes)
}

func (r *replica) Lookup(_ context.Context, first uint64) ([]byte, error) {
	r.reads++
	if first < r.segments[0] {
		return nil, segment.ErrDropped
	}
	return r.lookups[first], nil
}

func (r *replica) checkpoint() segment.Checkpoint {
	state, lookup, err := r.Checkpoint()
	testkit.Must(r.t, err)
	return segment.Checkpoint{Index: r.next() - 1, State: state, Lookup: lookup}
}

func (r *replica) roll() {
	active := r.segments[len(r.segments)-1]
	if active == r.next() {
		return
	}
	r.saved = r.checkpoint()
	r.lookups[active], r.saved.Lookup = r.saved.Lookup, nil
	r.segments = append(r.segments, r.next())
	r.StartSegment(r.next())
}

// restart replays the log from the saved checkpoint. The cache holds only a few indexes.
func (r *replica) restart() {
	r.Partition = New(NewCache(1000))
	r.UseTier(r.tier)
	testkit.Must(r.t, r.Restore(r.saved.State, r.saved.Lookup))
	if r.saved.Lookup == nil {
		r.StartSegment(r.saved.Index + 1)
	}
	for _, entry := range r.entries[r.saved.Index:] {
		if entry.Kind == kindCommand {
			_, _ = r.Apply(entry) // refusals are repeated too
		}
	}
}

// dropSegments drops the segments that the partition lets go.
func (r *replica) dropSegments() {
	for again := true; again; {
		retention, err := r.Retain(ctx, r)
		testkit.Must(r.t, err)
		for len(r.segments) > 1 && r.segments[1] <= retention.From {
			r.segments = r.segments[1:]
		}
		if again = retention.Roll; again {
			r.roll()
		}
	}
}

func (r *replica) noop() {
	r.entries = append(r.entries, segment.Entry{Index: r.next(), Kind: kindNoop})
}

func commandEntry(t testkit.T, index uint64, command *statepb.PartitionCommand, body []byte) segment.Entry {
	head, err := proto.Marshal(command)
	testkit.Must(t, err)
	return segment.Entry{Index: index, Term: 1, Kind: kindCommand, Head: head, Body: body}
}

func (r *replica) commit(command *statepb.PartitionCommand, body []byte) (*statepb.PartitionResult, errcode.Code) {
	entry := commandEntry(r.t, r.next(), command, body)
	r.entries = append(r.entries, entry)
	message, err := r.Apply(entry)
	result, _ := message.(*statepb.PartitionResult)
	return result, errcode.CodeOf(err)
}

func (r *replica) trim(before int64) (*statepb.PartitionResult, errcode.Code) {
	return r.commit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: before}}}, nil)
}

func appendCommand(nowMs, maxEventTimeMs, retryAgeMs int64) *statepb.PartitionCommand {
	return &statepb.PartitionCommand{TimeMs: nowMs, Kind: &statepb.PartitionCommand_Append{
		Append: &statepb.AppendBatch{MaxEventTimeMs: maxEventTimeMs, RetryAgeMs: retryAgeMs},
	}}
}

// encode returns a batch with a record for each event time.
func encode(options batch.Options, valueBytes int, eventTimesMs ...int64) []byte {
	var builder batch.Builder
	for _, timeMs := range eventTimesMs {
		builder.Add(batch.Record{TimeMs: timeMs, Value: make([]byte, valueBytes)})
	}
	return builder.Finish(options)
}
