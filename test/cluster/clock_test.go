package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const farAhead = 365 * 24 * time.Hour

func TestADeleteThroughABrokerWhoseClockIsAheadLeavesTheClustersTimeAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, seededMachine(t), nil)
	f.SkewClock(2, farAhead)
	_, err := f.API(2).DeleteTopic(f.ctx, &millpondv1.DeleteTopicRequest{Name: topic})
	testkit.Must(t, err)

	_, err = f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "next"})
	testkit.Must(t, err)
	f.produceTo("next", 0, "now")
	if at := readWhole(f.ctx, t, f.client, "next")[0].AppendTime; time.Until(at) > 2*time.Second {
		t.Fatalf("the record was appended at %v", at)
	}
}

func TestDeletingATopicWithASilentPartitionIsAGapThoughTheClockIsBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t, seededMachine(t), nil)
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "lone", Partitions: 3, ReplicationFactor: 1})
	testkit.Must(t, err)
	run := backup.RunConfig{To: "file://" + t.TempDir(), Logger: testkit.Quiet}
	_, err = backup.Run(f.ctx, f.client, run)
	testkit.Must(t, err)

	f.produceTo("lone", 0, "never copied")
	holder, err := f.Leader(f.ctx, "lone", 0)
	testkit.Must(t, err)
	f.Kill(holder)
	for _, id := range f.Running() {
		f.SkewClock(id, -time.Hour)
	}
	testkit.Must(t, f.client.DeleteTopic(f.ctx, "lone"))
	for _, id := range f.Running() {
		f.SkewClock(id, 0)
	}
	status, err := backup.Run(f.ctx, f.client, run)
	testkit.Must(t, err)
	if len(status.Gaps) != 1 || status.Gaps[0].Topic != "lone" {
		t.Fatalf("got the gaps %+v", status.Gaps)
	}
}

// beginRestore stages a topic of three partitions that keeps records for an hour.
func (f *fixture) beginRestore(id uint64, name string, asOf time.Time) *millpondv1.Restore {
	f.t.Helper()
	restore := &millpondv1.Restore{Id: id, AsOfMs: asOf.UnixMilli(), Topics: []*millpondv1.CatalogTopic{{
		Name: name, Id: uuid.NewString(), PartitionsMs: make([]int64, 3), ReplicationFactor: 3, Config: map[string]string{"retention.ms": "1h"},
	}}}
	_, err := f.API(1).BeginRestore(f.ctx, &millpondv1.BeginRestoreRequest{Restore: restore})
	testkit.Must(f.t, err)
	return restore
}

// awaitRetention returns once each of three brokers has begun and ended a round of retention.
func (f *fixture) awaitRetention() {
	f.t.Helper()
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "canary", Partitions: 3, Config: map[string]string{"retention.ms": "0"}})
	if !errors.Is(err, client.ErrTopicExists) {
		testkit.Must(f.t, err)
	}
	for range 2 {
		for partition := range int32(3) {
			f.produceTo("canary", partition, "short-lived")
		}
		eventually(f.t, "the canary to expire", func() error {
			offsets, err := f.client.ListOffsets(f.ctx, client.OffsetQuery{Topic: "canary"})
			for _, o := range offsets {
				if o.StartOffset < o.EndOffset {
					return fmt.Errorf("partition %d has records", o.Partition)
				}
			}
			return err
		})
	}
}

func TestAClockThatIsAheadNeitherEmptiesARestoredTopicNorGivesUpARestore(t *testing.T) {
	t.Parallel()
	f := newFixture(t, seededMachine(t), nil)
	original, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "original"})
	testkit.Must(t, err)
	f.produceTo("original", 0, "old")
	exported, err := f.API(1).ExportPartition(f.ctx, &millpondv1.ExportPartitionRequest{TopicId: original.ID})
	testkit.Must(t, err)
	lastMonth := time.Now().AddDate(0, -1, 0)
	exported.Batches[0].AppendTimeMs = lastMonth.UnixMilli()

	finished, running := f.beginRestore(1, "finished", lastMonth), f.beginRestore(2, "running", lastMonth)
	for partition := range int32(3) {
		eventually(t, "the import", func() error {
			_, err := f.API(1).ImportPartition(f.ctx, &millpondv1.ImportPartitionRequest{
				TopicId: finished.GetTopics()[0].GetId(), Partition: partition, Batches: exported.GetBatches(), StartOffset: new(int64(0)),
			})
			return err
		})
	}
	_, err = f.API(1).FinishRestore(f.ctx, &millpondv1.FinishRestoreRequest{Restore: finished})
	testkit.Must(t, err)

	// Like every broker, this one also leads a partition of each topic.
	f.SkewClock(f.metadataLeader(1), farAhead)
	f.awaitRetention()
	for partition := range int32(3) {
		f.wantValues("finished", partition, "old")
	}
	_, err = f.API(1).BeginRestore(f.ctx, &millpondv1.BeginRestoreRequest{Restore: running})
	testkit.Must(t, err)

	// The records are no older for being restored again.
	url := "file://" + t.TempDir()
	_, err = backup.Run(f.ctx, f.client, backup.RunConfig{To: url, Logger: testkit.Quiet})
	testkit.Must(t, err)
	_, err = backup.Restore(f.ctx, f.client, backup.RestoreConfig{From: url, Topic: "finished", As: "again"})
	testkit.Must(t, err)
	f.awaitRetention()
	f.wantValues("again", 0, "old")
}

func TestACommitWhoseCallerHasGoneStillWaitsOutASilentPartitionsClock(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "lone", Partitions: 3, ReplicationFactor: 1})
	testkit.Must(t, err)
	started, err := f.API(1).InitTransactions(f.ctx, &millpondv1.InitTransactionsRequest{TransactionalId: "hasty", TimeoutMs: time.Hour.Milliseconds(), Holder: 1})
	testkit.Must(t, err)
	add := &millpondv1.AddPartitionsRequest{Transaction: started.GetNext()}
	for partition := range int32(3) {
		add.Partitions = append(add.Partitions, &millpondv1.TopicPartition{Topic: "lone", Partition: partition})
	}
	_, err = f.API(1).AddPartitions(f.ctx, add)
	testkit.Must(t, err)
	listed, err := f.API(1).ListTransactions(f.ctx, &millpondv1.ListTransactionsRequest{})
	testkit.Must(t, err)
	coordinator := int(listed.GetTransactions()[0].GetCoordinator())
	f.Kill(f.IDs(coordinator)[0])

	began := time.Now()
	eventually(t, "the decision", func() error {
		hasty, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
		defer cancel()
		_, _ = f.API(coordinator).EndTransaction(hasty, &millpondv1.EndTransactionRequest{Transaction: started.GetNext(), Commit: true})
		listed, err := f.API(coordinator).ListTransactions(f.ctx, &millpondv1.ListTransactionsRequest{})
		if err == nil && listed.GetTransactions()[0].GetState() != millpondv1.TransactionState_TRANSACTION_STATE_COMMITTING {
			return errors.New("the transaction is open")
		}
		return err
	})
	if took := time.Since(began); took < time.Second {
		t.Fatalf("the commit was decided after %v", took)
	}
}
