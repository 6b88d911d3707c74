package served

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// fixture is the service with one topic, "orders", and the coordinators that it asks.
type fixture struct {
	*Service
	t     *testing.T
	ctx   context.Context
	node  *fakelog.Node
	topic *metadata.Topic
	log   *fakelog.Log

	committedOffset atomic.Int64
	// onCommitted is called when a group's offsets have been read, before they are returned.
	onCommitted func()
	enlistErr   error
}

func newFixture(t *testing.T, settings ...string) *fixture {
	t.Parallel()
	f := &fixture{t: t, ctx: testkit.Context(t), node: fakelog.NewNode(t), onCommitted: func() {}}
	f.topic = f.node.CreateTopic("orders", settings...)
	f.log = f.node.Lead(f.topic.GroupID(0), partition.New(partition.NewCache(1<<20)))
	f.Service = New(Config{Node: f.node.Node, Metadata: f.node, Scratch: partition.Scratch{FS: vfs.OS, Dir: t.TempDir()}})
	f.Start(Coordinators{f, f, f})
	return f
}

func (f *fixture) Enlist(context.Context, *statepb.TransactionRef, ...*statepb.PartitionRef) error {
	return f.enlistErr
}

func (f *fixture) EnlistKafka(context.Context, *statepb.TransactionRef, ...*statepb.PartitionRef) error {
	return f.enlistErr
}

func (f *fixture) Verify(context.Context, *statepb.TransactionRef, *statepb.PartitionRef) (uint64, error) {
	return 0, f.enlistErr
}

func (f *fixture) Committed(context.Context, string) (map[metadata.PartitionID]int64, error) {
	defer f.onCommitted()
	return map[metadata.PartitionID]int64{{TopicID: f.topic.GetId()}: f.committedOffset.Load()}, nil
}

func (f *fixture) BackupProgress(context.Context) (coordstate.BackupProgress, error) {
	return coordstate.BackupProgress{}, nil
}

func (f *fixture) produce() error {
	_, err := f.Writes.Produce(f.ctx, &api.ProduceRequest{Topic: "orders", Records: []*api.Record{{Value: []byte("value")}}})
	return err
}

func (f *fixture) open() Opened {
	return f.Reads.OpenAll(f.ctx, []metadata.TopicPartition{{Topic: "orders"}})[0]
}

func TestNothingIsReadWithoutTheBarrier(t *testing.T) {
	f := newFixture(t)
	testkit.Must(t, f.produce())
	request := &api.FetchRequest{Topic: "orders"}
	// A forwarded read is tried again until its context ends, so each gets a single try.
	once, cancel := context.WithCancel(f.ctx)
	cancel()
	reads := map[string]func() error{
		"OpenAll": func() error { return f.open().Err },
		"Follow":  func() error { return errOf(f.Reads.Follow(f.ctx, request)) },
		"Fetch": func() error {
			return errOf(f.Reads.Fetch(once, &api.FetchRequest{Topic: "orders", Encoding: api.Encoding_ENCODING_BATCHES}))
		},
		"Flow": func() error {
			return errOf(f.Reads.flow(once, f.topic.GroupID(0), new(statepb.FlowQuery)))
		},
		"LastAppendMs": func() error { return errOf(f.Writes.LastAppendMs(f.ctx, f.log)) },
		"ExportPartition": func() error {
			return errOf(f.Backups.ExportPartition(once, &api.ExportPartitionRequest{TopicId: f.topic.GetId()}))
		},
	}
	f.log.FailBarrier.Store(true)
	for name, read := range reads {
		if err := read(); err == nil || !strings.Contains(err.Error(), "deposed") {
			t.Errorf("%s got %v, want the barrier's failure", name, err)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestAReadThatOutlastsItsTermIsVoid(t *testing.T) {
	f := newFixture(t)
	testkit.Must(t, f.produce())
	cursor, err := f.Reads.Follow(f.ctx, &api.FetchRequest{Topic: "orders"})
	testkit.Must(t, err)
	f.log.OnRead = f.log.EndTerm
	testkit.WantError(t, errOf(cursor.Read(f.ctx)), forward.ErrTermOver)
}

func TestAWaitingCursorFailsWhenTheTermEnds(t *testing.T) {
	f := newFixture(t)
	cursor, err := f.Reads.Follow(f.ctx, &api.FetchRequest{Topic: "orders"})
	testkit.Must(t, err)
	go f.log.EndTerm()
	testkit.WantError(t, cursor.Wait(f.ctx), forward.ErrTermOver)
}

func TestAPartitionLivesForOneTerm(t *testing.T) {
	f := newFixture(t)
	first := f.open()
	if again := f.open(); again.Partition != first.Partition {
		t.Fatal("one term has two Partitions")
	}
	f.node.Lead(f.topic.GroupID(0), f.log.Machine())
	if next := f.open(); next.Partition == first.Partition || next.Term() != 2 {
		t.Fatal("the next term has the Partition of the last")
	}
	testkit.WantError(t, errOf(first.Offsets()), forward.ErrTermOver)
}

func TestTheLagThrottleRefusesBeforeTheLogUntilTheGroupCommits(t *testing.T) {
	f := newFixture(t, "protect.groups=billing", "protect.max.lag=2")
	testkit.Must(t, f.produce(), f.produce())
	fakelog.WantCode(t, "a write at the limit", f.produce(), errcode.GroupBehind)
	if f.log.Len() != 2 {
		t.Fatalf("the log has %d entries, want only the two that were let in", f.log.Len())
	}
	f.committedOffset.Store(1)
	testkit.Retry(t, "a write after the commit", f.produce)
	fakelog.WantCode(t, "a write at the limit again", f.produce(), errcode.GroupBehind)
}

func TestARefusedWriteLeavesNoEntry(t *testing.T) {
	f := newFixture(t)
	f.enlistErr = errcode.New(errcode.ProducerFenced, "fenced")
	_, err := f.Writes.Produce(f.ctx, &api.ProduceRequest{
		Topic: "orders", Records: []*api.Record{{}}, TransactionalId: "x", Sequence: &api.Sequence{ProducerId: 7},
	})
	fakelog.WantCode(t, "a write that its coordinator refuses", err, errcode.ProducerFenced)
	f.log.DiskFull.Store(true)
	fakelog.WantCode(t, "a write to full disks", f.produce(), errcode.DiskFull)
	if f.log.Len() > 0 {
		t.Fatalf("the log has %d entries", f.log.Len())
	}
}

func TestASeekCancelsTheRetentionThatReadTheOffsetsBeforeIt(t *testing.T) {
	f := newFixture(t, "protect.groups=billing", "retention.bytes=1")
	testkit.Must(t, f.produce(), f.produce(), f.produce())
	startAfterRound := func() int64 {
		f.Maintain(f.ctx)
		return f.Writes.KnownStart(f.topic, 0)
	}
	f.committedOffset.Store(1)
	f.onCommitted = func() {
		if err := f.Retention.CancelRemovals(f.ctx, f.node.View(), metadata.PartitionsOf(f.topic)); err != nil {
			t.Error(err)
		}
	}
	if start := startAfterRound(); start != 0 {
		t.Fatalf("the canceled round trimmed to %d", start)
	}
	f.onCommitted = func() {}
	if start := startAfterRound(); start != 1 {
		t.Fatalf("the next round trimmed to %d, want the group's offset", start)
	}
}
