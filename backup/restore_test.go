package backup_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestARestoreKeepsOffsetsTimesAndSettings(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("orders", 3, "retention.ms=10y", "max.message.bytes=16MiB")
	s.Create("empty", 1)
	for i := range 30 {
		s.Send(client.Record{
			Topic: "orders", Partition: int32(i % 2), Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, "value", i),
			Headers: []client.Header{{Key: "h", Value: []byte{0xff}}}, EventTime: time.UnixMilli(int64(1000 + i*7%30)),
		})
	}
	s.Send(client.Record{Topic: "orders", Value: make([]byte, 15<<20), EventTime: time.UnixMilli(5)})
	s.Commit("billing", "orders", 7)
	s.backUp()

	r, result := s.restored(time.Time{})
	describe := func(s *site) (lines []string) {
		for _, r := range s.records("orders", client.ReadCommitted) {
			lines = append(lines, fmt.Sprintf("%d %d %s %.20q %d %v %v %v", r.Partition, r.Offset, r.Key, r.Value, len(r.Value), r.Headers, r.EventTime, r.AppendTime))
		}
		for _, clock := range []client.Clock{client.EventClock, client.AppendClock} {
			offsets, err := s.ListOffsets(s.Ctx, client.OffsetQuery{Topic: "orders", Time: time.UnixMilli(1025), Clock: clock})
			testkit.Must(t, err)
			for _, o := range offsets {
				lines = append(lines, fmt.Sprint(o.StartOffset, o.EndOffset, o.AtTime, o.Time, o.Watermark))
			}
		}
		topic, err := s.DescribeTopic(s.Ctx, "orders")
		testkit.Must(t, err)
		delete(topic.Config, "cleanup.paused")
		return append(lines, fmt.Sprint(topic.Config))
	}
	testkit.WantEqual(t, "orders", describe(r), describe(s)...)
	testkit.WantEqual(t, "the cuts", result.Cuts, backup.Cut{Topic: "empty"},
		backup.Cut{Topic: "orders", EndOffset: 16}, backup.Cut{Topic: "orders", Partition: 1, EndOffset: 15}, backup.Cut{Topic: "orders", Partition: 2})
	testkit.WantEqual(t, "the paused topics", result.Paused, "orders")
	r.wantOffsets("billing", 7)
	r.write("empty", "new")
	r.want("empty", "0:new")
}

func TestOneLaterRunRestoresEveryEarlierMoment(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.write("a", "one", "two")
	s.Commit("g", "a", 1)
	first := moment(t)
	s.write("a", "three")
	s.Commit("g", "a", 3)
	s.Create("b", 1)
	moment(t)
	_, err := s.AlterTopic(s.Ctx, client.TopicChange{Name: "a", Partitions: 2})
	testkit.Must(t, err)
	second := moment(t)
	testkit.Must(t, s.DeleteGroup(s.Ctx, "g"))
	s.backUp()

	r, result := s.restored(first)
	r.wantTopics("a")
	r.want("a", "0:one", "1:two")
	r.wantOffsets("g", 1)
	testkit.WantEqual(t, "the cuts", result.Cuts, backup.Cut{Topic: "a", EndOffset: 2})
	r.write("a", "other")
	r.want("a", "0:one", "1:two", "2:other")

	r, _ = s.restored(second)
	r.wantTopics("a", "b")
	r.wantOffsets("g", 3, 0) // the added partition is newer than the group
	r, _ = s.restored(time.Time{})
	r.wantOffsets("g")
}

func TestMistakesAreUndoneByRestoringToJustBefore(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1, "retention.ms=1y")
		s.Create("b", 1)
		s.follow(200 * time.Millisecond)
		s.write("a", "one", "two", "three")
		beforeTrim := moment(t)
		s.Trim("a", 0, 2)
		_, err := s.AlterTopic(s.Ctx, client.TopicChange{Name: "a", Config: map[string]string{"retention.ms": "1d"}})
		testkit.Must(t, err)
		s.write("b", "last")
		beforeDelete := moment(t)
		testkit.Must(t, s.DeleteTopic(s.Ctx, "b"))
		s.Create("b", 1)
		s.write("b", "another")
		s.awaitBackup(moment(t))

		wantRetention := func(r *site, want string) {
			topic, err := r.DescribeTopic(r.Ctx, "a")
			testkit.Must(t, err)
			testkit.WantEqual(t, "retention.ms", []string{topic.Config["retention.ms"]}, want)
		}
		r, _ := s.restored(beforeTrim)
		r.want("a", "0:one", "1:two", "2:three")
		wantRetention(r, "1y")
		r, _ = s.restored(beforeDelete)
		r.want("a", "2:three")
		r.want("b", "0:last")
		wantRetention(r, "1d")
		r, result := s.restored(time.Time{})
		r.want("b", "0:another")
		testkit.WantEqual(t, "the gaps", result.Gaps)

		_, err = backup.Restore(s.Ctx, s.Client, backup.RestoreConfig{From: s.url(), ToTime: beforeDelete, Topic: "b", As: "old-b"})
		testkit.Must(t, err)
		s.want("old-b", "0:last")
		s.want("b", "0:another")
	})
}

func TestATransactionIsWholeOrAbsent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.Create("b", 1)
	tp, err := s.NewTransactionalProducer(s.Ctx, client.TransactionConfig{ID: "t"})
	testkit.Must(t, err)
	defer tp.Close()
	transact := func(value string, offset int64, last func() error) error {
		return tp.Transact(s.Ctx, func(tx *client.Txn) error {
			for _, topic := range []string{"a", "b"} {
				_, err := tx.Send(s.Ctx, record(topic, value))
				testkit.Must(t, err)
			}
			testkit.Must(t, tx.CommitGroupOffsets(s.Ctx, "g", client.GroupOffset{Topic: "a", Offset: offset}))
			return last()
		})
	}
	testkit.Must(t, transact("first", 0, func() error { return nil }))
	testkit.WantError(t, transact("aborted", 1, func() error { return errors.New("no") }), client.ErrAborted)
	var during time.Time
	testkit.Must(t, transact("second", 2, func() error {
		s.write("a", "plain")
		during = moment(t)
		s.backUp() // an open transaction does not hold it up
		return nil
	}))
	s.backUp()

	r, _ := s.restored(during)
	r.want("a", "0:first", "5:plain")
	r.want("b", "0:first")
	r.wantOffsets("g", 0)
	r.write("b", "new")
	r.want("b", "0:first", "5:new")
	testkit.WantEqual(t, "what a Kafka consumer reads", r.readKafka("b", "new"), "first", "new")
	r.backUp()
	again, _ := r.restored(time.Time{})
	again.want("b", "0:first", "5:new")

	r, _ = s.restored(time.Time{})
	r.want("a", "0:first", "4:second", "5:plain")
	r.want("b", "0:first", "4:second")
	r.wantOffsets("g", 2)
	if got := r.records("b", client.ReadUncommitted); len(got) != 3 {
		t.Fatalf("an uncommitted read got %d records, want the aborted one too", len(got))
	}
}

func (s *site) readKafka(topic, last string) (values []string) {
	consumer := embedded.Franz(s.T, []string{s.node.KafkaAddr()}, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	for !slices.Contains(values, last) {
		fetches := consumer.PollFetches(s.Ctx)
		testkit.Must(s.T, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

var compactAtOnce = []string{"cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0"}

func TestACompactionThatOvertakesTheBackupMakesItCopyAnew(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("state", 1, "cleanup.policy=compact")
		s.Create("other", 1)
		s.write("state", "a=1", "b=1")
		first := s.backUp()
		s.write("state", "a=2")
		blind := moment(t)
		s.write("state", "b=", "c=1", "a=3")
		s.Alter("state", compactAtOnce...)
		eventually(t, "the tombstone to go", func() bool { return slices.Equal(s.read("state"), []string{"4:c=1", "5:a=3"}) })
		if status := s.backUp(); len(status.BlindSpots) != 1 || len(status.Gaps) != 0 {
			t.Fatalf("got %+v, want one blind spot and no gap", status)
		}

		r, _ := s.restored(time.Time{})
		r.want("state", "4:c=1", "5:a=3")
		testkit.WantEqual(t, "what a Kafka consumer reads", r.readKafka("state", "3"), "1", "3")
		r.write("state", "c=2")
		r.resume("state")
		eventually(t, "a compaction of the restored topic", func() bool { return slices.Equal(r.read("state"), []string{"5:a=3", "6:c=2"}) })
		r, _ = s.restored(first.Newest)
		r.want("state", "0:a=1", "1:b=1")

		r = newSite(t)
		_, err := backup.Restore(s.Ctx, r.Client, backup.RestoreConfig{From: s.url(), ToTime: blind})
		testkit.WantError(t, err, backup.ErrOutOfRange, `"state" partition 0 was compacted`, first.Newest.Format("15:04:05.000"))
		_, err = backup.Restore(s.Ctx, r.Client, backup.RestoreConfig{From: s.url(), ToTime: blind, Topic: "other"})
		testkit.Must(t, err)
	})
}

func TestCompactionWaitsForABackupThatFollows(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("state", 1, compactAtOnce...)
		s.follow(1500 * time.Millisecond) // longer than compaction would otherwise take
		s.write("state", "a=1")
		between := moment(t)
		s.write("state", "a=2")
		eventually(t, "a compaction", func() bool { return slices.Equal(s.read("state"), []string{"1:a=2"}) })
		s.awaitBackup(between)
		r, _ := s.restored(between)
		r.want("state", "0:a=1")
	})
}

func TestRestoredRecordsHaveTheRetentionLeftThatTheyHadThen(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1, "retention.ms=3s")
		s.write("a", "one")
		then := s.backUp().Newest
		eventually(t, "the original to expire", func() bool { return len(s.read("a")) == 0 })
		written := time.Now()
		r, _ := s.restored(then)
		r.resume("a")
		eventually(t, "the copy to expire", func() bool {
			offsets, err := r.ListOffsets(r.Ctx, client.OffsetQuery{Topic: "a"})
			testkit.Must(t, err)
			return offsets[0].StartOffset == 1
		})
		// It had nearly three seconds left, less the time of the backup.
		if lived, left := time.Since(written), 3*time.Second-then.Sub(s.oldest()); lived < left {
			t.Fatalf("the restored record lived for %v, and had %v left", lived, left)
		}
	})
}

// oldest returns the oldest time of the backup, which is no later than its first record.
func (s *site) oldest() time.Time {
	status, err := backup.ReadStatus(s.Ctx, s.url())
	testkit.Must(s.T, err)
	return status.Oldest
}

func TestGoingBackInTimeEndsNoHold(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1, "protect.groups=g")
	s.write("a", "one")
	add := func(name string) {
		_, err := rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.AddHold, &pb.AddHoldRequest{Name: name, Topic: "a", By: "ann"})
		testkit.Must(t, err)
	}
	add("audit")
	held := moment(t)
	_, err := rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.ReleaseHold, &pb.ReleaseHoldRequest{Name: "audit", By: "bob"})
	testkit.Must(t, err)
	add("lawsuit")
	s.backUp()

	holds := func(r *site) (lines []string) {
		response, err := rawcall.Do(r.Ctx, r.Client, "", pb.BrokerServiceClient.ListHolds, &pb.ListHoldsRequest{})
		testkit.Must(t, err)
		for _, h := range response.GetHolds() {
			lines = append(lines, fmt.Sprintf("%s|%s|%d|%s|%d", h.GetName(), h.GetPlacedBy(), h.GetPlacedMs(), h.GetReleasedBy(), h.GetReleasedMs()))
		}
		return lines
	}
	r, result := s.restored(held)
	testkit.WantError(t, r.DeleteTopic(r.Ctx, "a"), client.ErrHeld, "audit")
	_, err = r.TrimPartition(r.Ctx, "a", 0, 1)
	testkit.WantError(t, err, client.ErrHeld, "audit")
	if len(holds(r)) != 2 || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "lawsuit") {
		t.Fatalf("got holds %q and notes %q, want both holds and a note of the second", holds(r), result.Notes)
	}
	_, err = r.ReleaseHold(r.Ctx, client.HoldRelease{Name: "audit"})
	testkit.Must(t, err)
	testkit.WantError(t, r.DeleteTopic(r.Ctx, "a"), client.ErrHeld, "lawsuit")
	r, _ = s.restored(time.Time{})
	testkit.WantEqual(t, "the holds", holds(r), holds(s)...)

	_, err = backup.Restore(s.Ctx, s.Client, backup.RestoreConfig{From: s.url(), Topic: "a", As: "copy"})
	testkit.Must(t, err)
	topic, err := s.DescribeTopic(s.Ctx, "copy")
	testkit.Must(t, err)
	testkit.WantEqual(t, "the copy's settings", slices.Collect(maps.Keys(topic.Config)))
	testkit.Must(t, s.DeleteTopic(s.Ctx, "copy"))
}

func TestAProducerThatWasCutOffCanWriteToTheCopy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	tp, err := s.NewTransactionalProducer(s.Ctx, client.TransactionConfig{ID: "t"})
	testkit.Must(t, err)
	defer tp.Close()
	var during time.Time
	transact := func(topic, value string) {
		testkit.Must(t, tp.Transact(s.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(s.Ctx, record(topic, value))
			during = moment(t)
			return err
		}))
	}
	transact("a", "open at the cut")
	s.backUp()
	testkit.Must(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: during, Topic: "a", As: "b"}))
	transact("b", "committed")
	s.write("b", "last")
	testkit.WantEqual(t, "what a Kafka consumer reads", s.readKafka("b", "last"), "committed", "last")
	s.backUp()
	r, _ := s.restored(time.Time{})
	r.want("b", "1:committed", "3:last")
}

func TestSettingsFromAfterTheTimeAreNoted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	before := moment(t)
	_, err := s.AlterTopic(s.Ctx, client.TopicChange{Name: "a", Config: map[string]string{"retention.ms": "1h"}})
	testkit.Must(t, err)
	s.backUp()
	if _, result := s.restored(before); len(result.Notes) != 1 || !strings.Contains(result.Notes[0], `topic "a" has its settings of`) {
		t.Fatalf("got notes %q", result.Notes)
	}
}
