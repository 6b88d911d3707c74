package cluster_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// table reads the partition as a map from key to latest value, and counts its records.
func (f *fixture) table() (values map[string]string, records int) {
	values = map[string]string{}
	for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(f.t, err)
		records++
		if r.Value == nil {
			delete(values, string(r.Key))
		} else {
			values[string(r.Key)] = string(r.Value)
		}
	}
	return values, records
}

func TestANewReplicaOfACompactedPartitionHasTheSameLatestValues(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, map[string]string{
		"cleanup.policy": "compact", "segment.bytes": "4KiB", "segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0",
	})
	if _, err := f.producer.Send(f.ctx, client.Record{Topic: topic, Value: []byte("no key")}); err == nil {
		t.Fatal("a compacted topic took a record with no key")
	}
	want, written := map[string]string{}, int64(0)
	update := func(count int) {
		for range count {
			record := client.Record{Topic: topic, Key: fmt.Appendf(nil, "key-%d", written%40)}
			delete(want, string(record.Key))
			if written%7 != 3 {
				record.Value, want[string(record.Key)] = []byte(value(written)), value(written)
			}
			_, err := f.producer.Send(f.ctx, record)
			testkit.Must(t, err)
			written++
		}
	}
	awaitCompacted := func() {
		eventually(t, "one record for each key", func() error {
			got, records := f.table()
			if !maps.Equal(got, want) {
				t.Fatalf("the latest values are %v, want %v", got, want)
			}
			if records != len(want) {
				return fmt.Errorf("%d records for %d keys", records, len(want))
			}
			return nil
		})
	}

	update(200)
	killed := f.leader()
	f.Kill(killed)
	update(200)
	awaitCompacted()
	leader := f.leader(killed)
	f.awaitOnDisk(leader, value(0), false)

	// The wiped broker can get the old keys only from the compacted data. It is
	// then left as the only one with the latest record, so that it must lead.
	testkit.Must(t, f.Wipe(killed))
	f.restart(killed)
	others := f.IDs(killed)
	f.Kill(others[0])
	update(1)
	f.Kill(others[1])
	testkit.Must(t, f.Wipe(others[1]))
	testkit.Must(t, f.Restart(f.ctx, others[0]))
	if got := f.leader(); got != killed {
		t.Fatalf("broker %d leads, not the new replica %d", got, killed)
	}
	awaitCompacted()
}
