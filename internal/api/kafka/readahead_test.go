package kafka_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Each response has one batch, and from the second on is large and prompt enough for the next to be read ahead.
func TestWhatWasReadAheadIsSentOnlyIfItIsStillTheAnswer(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	const batches = 8
	for range batches {
		w.write("t", 0, plain(strings.Repeat("v", 600_000)))
	}
	s := n.dial().beginSession("t", 0)
	expect := func(offset, logStart, end int64) {
		t.Helper()
		p := fetched(s.ask(s.request(positions{0: offset})))[0]
		header, err := batch.VerifiedHeader(p.RecordBatches)
		if err != nil || header.BaseOffset != offset || p.LogStartOffset != logStart || p.HighWatermark != end {
			t.Fatalf("a fetch at %d got the batch at %d (%v), and bounds of %d to %d", offset, header.BaseOffset, err, p.LogStartOffset, p.HighWatermark)
		}
	}
	for _, offset := range []int64{1, 2, 2, 0, 5, 1, 2} {
		expect(offset, 0, batches)
	}
	w.write("t", 0, plain("v"))
	expect(3, 0, batches+1)
	expect(4, 0, batches+1)

	_, err := n.grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 6})
	testkit.Must(t, err)
	expectCode(t, "a fetch of trimmed records", fetched(s.ask(s.request(positions{0: 5})))[0].ErrorCode, kerr.OffsetOutOfRange)
	expect(6, 6, batches+1)
}
