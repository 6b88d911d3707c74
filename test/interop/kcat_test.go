//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
)

// kcatFormat prints a record's time, key, value and headers.
const kcatFormat = `%T %k %s %h\n`

func (f *fixture) kcat(args ...string) *exec.Cmd {
	return exec.Command("kcat", append([]string{"-F", "/dev/null", "-b", f.bootstrap}, args...)...)
}

func TestKcatWritesInEveryCodecWhatGRPCReads(t *testing.T) {
	f := newFixture(t)
	// In the order of their numbers in a batch's attributes.
	for number, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		f.createTopic(codec, 1)
		input := numbered("key:"+strings.Repeat("compressible ", 20)+"%d", 0, 100)
		run(t, withInput(f.kcat("-P", "-t", codec, "-z", codec, "-K", ":", "-H", "from=kcat", "-X", "enable.idempotence=true"), input))

		records := f.read(codec)
		var got []string
		for _, r := range records {
			got = append(got, fmt.Sprintf("%s:%s", r.Key, r.Value))
		}
		wantLines(t, codec+", read over gRPC", got, input)
		wantLines(t, codec+", read by kcat", lines(run(t, f.kcat("-C", "-t", codec, "-e", "-f", kcatFormat))), describe(records))
		wantMatches(t, describe(records)[0], ` from=kcat$`)

		// librdkafka silently sends plain batches to a broker whose versions it does not like.
		stored, err := f.API(1).Fetch(f.context(), &millpondv1.FetchRequest{Topic: codec, Encoding: millpondv1.Encoding_ENCODING_BATCHES})
		testkit.Must(t, err)
		const codecAt, codecMask = 22, 7
		if got := int(stored.GetBatches()[0].GetData()[codecAt] & codecMask); got != number {
			t.Errorf("with -z %s, the stored batch has codec %d, want %d", codec, got, number)
		}
	}
}

func TestKcatListsSeeksAndSharesAGroupsOffsetsWithGRPC(t *testing.T) {
	f := newFixture(t)
	f.createTopic("events", 1)
	var records []client.Record
	for i, value := range numbered("event-%d", 0, 10) {
		records = append(records, client.Record{
			Topic: "events", Key: []byte("key"), Value: []byte(value), EventTime: time.UnixMilli(int64(1000 * (i + 1))),
			Headers: []client.Header{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}},
		})
	}
	f.produce(records...)
	want := describe(records)

	wantMatches(t, run(t, f.kcat("-L")), `^ 3 brokers:`, `topic "events" with 1 partitions`, `partition 0, leader [123], replicas: \d,\d,\d`)
	wantMatches(t, run(t, f.kcat("-Q", "-t", "events:0:3500")), `offset 3$`)
	wantLines(t, "from a time", lines(run(t, f.kcat("-C", "-t", "events", "-o", "s@3500", "-e", "-f", kcatFormat))), want[3:])

	testkit.Must(t, f.client.CommitOffsets(f.context(), "readers", client.GroupOffset{Topic: "events", Offset: 6}))
	wantLines(t, "in a group", lines(run(t, f.kcat("-G", "readers", "-e", "-f", kcatFormat, "events"))), want[6:])
	if got := f.committed("readers", "events"); got != 10 {
		t.Errorf("kcat left the group at offset %d, want 10", got)
	}
}

func TestKcatCommitsATransactionAndSkipsOneAbortedOverGRPC(t *testing.T) {
	f := newFixture(t)
	f.createTopic("ledger", 1)
	ctx := f.context()
	producer, err := f.client.NewTransactionalProducer(ctx, client.TransactionConfig{ID: "go"})
	testkit.Must(t, err)
	defer producer.Close()
	regret := errors.New("regret")
	err = producer.Transact(ctx, func(tx *client.Txn) error {
		_, err := tx.Send(ctx, client.Record{Topic: "ledger", Value: []byte("aborted")})
		testkit.Must(t, err)
		return regret
	})
	if !errors.Is(err, regret) {
		t.Fatalf("the transaction ended with %v", err)
	}
	run(t, withInput(f.kcat("-P", "-t", "ledger", "-X", "transactional.id=kcat"), []string{"one", "two"}))

	wantLines(t, "committed", lines(run(t, f.kcat("-C", "-t", "ledger", "-c", "2"))), []string{"one", "two"})
	wantLines(t, "uncommitted", lines(run(t, f.kcat("-C", "-t", "ledger", "-e", "-X", "isolation.level=read_uncommitted"))),
		[]string{"aborted", "one", "two"})
	wantLines(t, "read over gRPC", f.readValues("ledger"), []string{"one", "two"})
}
