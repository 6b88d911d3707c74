package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestWatermarksAreTheSameAfterFailoverTrimCompactionAndRestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, map[string]string{"segment.bytes": "4KiB", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
	const keys = 20
	var want []int64 // the watermark at each offset
	write := func(count int) {
		for range count {
			n := int64(len(want))
			record := client.Record{Topic: topic, Key: fmt.Append(nil, n%keys), Value: []byte(value(n)), EventTime: time.UnixMilli(n ^ 7)}
			if n%8 == 3 {
				record.EventTime = time.Now().Add(time.Hour)
			}
			_, err := f.producer.Send(f.ctx, record)
			testkit.Must(t, err)
			want = append(want, n|7) // the first of each eight has their latest time
		}
	}
	replay := func(when string, from client.Start) (records int) {
		t.Helper()
		for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: topic, From: from, StopAtEnd: true}) {
			testkit.Must(t, err)
			records++
			if !r.Watermark.Equal(time.UnixMilli(want[r.Offset])) {
				t.Fatalf("%s, offset %d has the watermark %d, want %d", when, r.Offset, r.Watermark.UnixMilli(), want[r.Offset])
			}
		}
		return records
	}
	wantReplays := func(when string, records int) {
		t.Helper()
		if all, last := replay(when, client.Earliest), replay(when, client.Last(2)); all != records || last != 2 {
			t.Fatalf("%s, the replays had %d and %d records, want %d and 2", when, all, last, records)
		}
	}

	write(100)
	wantReplays("at first", 100)
	killed := f.leader()
	f.Kill(killed)
	write(50)
	wantReplays("after a failover", 150)
	_, err := f.client.TrimPartition(f.ctx, topic, 0, 125)
	testkit.Must(t, err)
	wantReplays("after a trim", 25)
	_, err = f.client.AlterTopic(f.ctx, client.TopicChange{Name: topic, Config: map[string]string{"cleanup.policy": "compact"}})
	testkit.Must(t, err)
	eventually(t, "the compaction", func() error {
		if records := replay("during compaction", client.Earliest); records != keys {
			return fmt.Errorf("%d records", records)
		}
		return nil
	})

	// The wiped broker starts from the leader's base, and is then left as the only one that can lead.
	f.awaitOnDisk(f.leader(killed), value(0), false)
	testkit.Must(t, f.Wipe(killed))
	f.restart(killed)
	others := f.IDs(killed)
	f.Kill(others[0])
	write(1)
	f.Kill(killed, others[1])
	testkit.Must(t, f.Restart(f.ctx, killed, others[0]))
	if got := f.leader(); got != killed {
		t.Fatalf("broker %d leads, not the new replica %d", got, killed)
	}
	if records := replay("on a new replica, restarted", client.Earliest); records < keys {
		t.Fatalf("%d records are left for %d keys", records, keys)
	}
}
