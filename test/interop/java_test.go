//go:build interop

package interop

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestJavaClientsWithDefaultSettingsRideOutALeaderKill(t *testing.T) {
	f := newFixture(t)
	input, feed, err := os.Pipe()
	testkit.Must(t, err)
	defer feed.Close()
	cmd := java(t, "Relay", f.bootstrap)
	cmd.Stdin = input
	relay := spawn(t, cmd)
	testkit.Must(t, input.Close())

	// Each part fits in the pipe. The second is on its way when the leader dies.
	values := numbered("value-%04d", 0, 6000)
	write := func(part []string) {
		_, err := fmt.Fprintln(feed, strings.Join(part, "\n"))
		testkit.Must(t, err)
	}
	write(values[:2000])
	relay.awaitOutput(t, "value-")
	write(values[2000:4000])
	f.killLeader("relay", 0)
	write(values[4000:])
	testkit.Must(t, feed.Close())

	wantLines(t, "read by Java", sorted(lines(relay.finish(t))), values)
	wantLines(t, "read over gRPC", sorted(f.readValues("relay")), values)
	last := map[int32]string{}
	for _, record := range f.read("relay") {
		value := string(record.Value)
		if value < last[record.Partition] || record.Partition != client.PartitionForKey(record.Key, 3) {
			t.Fatalf("%s is in partition %d, after %s", value, record.Partition, last[record.Partition])
		}
		last[record.Partition] = value
	}
	if got := f.committed("relay", "relay"); got != int64(len(values)) {
		t.Errorf("the group's offsets add up to %d, want %d", got, len(values))
	}
}

func TestJavaTransactionsInEveryCodecAreFoundByTimeAndReadOverGRPC(t *testing.T) {
	f := newFixture(t)
	f.createTopic("codecs", 1)
	// In the future, or Kafka's time lookup would stop at the first marker, which is stamped by the broker.
	firstMs := time.Now().Add(30 * time.Minute).UnixMilli()
	var want []string
	for c, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		for i := range 3 {
			want = append(want, fmt.Sprintf("%d %s value-%d from=java", firstMs+int64(1000*c+i), codec, i))
		}
	}
	// Reading starts in the middle of a compressed batch.
	output := run(t, java(t, "Codecs", f.bootstrap, fmt.Sprint(firstMs), fmt.Sprint(firstMs+1001), fmt.Sprint(firstMs+3002)))
	wantLines(t, "read by Java", lines(output), want[4:])
	wantLines(t, "read over gRPC", describe(f.read("codecs")), want)
}

// describe prints records as kcat does with [kcatFormat].
func describe(records []client.Record) []string {
	var all []string
	for _, r := range records {
		var headers []string
		for _, h := range r.Headers {
			headers = append(headers, h.Key+"="+string(h.Value))
		}
		all = append(all, fmt.Sprintf("%d %s %s %s", r.EventTime.UnixMilli(), r.Key, r.Value, strings.Join(headers, ",")))
	}
	return all
}
