//go:build interop

package interop

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/seaweed"
)

var fullTiers = flag.Bool("tiers.full", false, "give the tiered brokers disks of 1 GB, and 10 GB of records")

const (
	historyTopic       = "history"
	historyPartitions  = 3
	historyRecordBytes = 1000
	// reserveBytes is what a broker keeps free of records.
	reserveBytes = 256 << 20
)

// A historyScale is how small the disks are, and how much goes through them.
type historyScale struct {
	diskBytes, records int64
	config             map[string]string
	// outage is how long the store stays down once that stops the clients. Theirs is a timeout of 30 s or more.
	outage, patience time.Duration
}

func chosenScale() historyScale {
	if *fullTiers {
		return historyScale{
			diskBytes: 1e9, records: 10e9 / historyRecordBytes, outage: 15 * time.Second, patience: 25 * time.Minute,
			config: map[string]string{"remote.storage.enable": "true", "local.retention.bytes": "32MiB"},
		}
	}
	// The reserve is most of so small a disk, so the records are ten times the rest.
	const roomBytes = 100e6
	return historyScale{
		diskBytes: reserveBytes + roomBytes, records: 10 * roomBytes / historyRecordBytes, outage: 2 * time.Second, patience: 5 * patience,
		config: map[string]string{"remote.storage.enable": "true", "local.retention.bytes": "4MiB", "segment.bytes": "4MiB"},
	}
}

// A tally has, for each partition, the number of records and the sum of each value's CRC-32 xor its offset.
type tally [historyPartitions]struct{ records, sum int64 }

func (y *tally) add(partition int32, offset int64, value []byte) {
	y[partition].records++
	y[partition].sum += int64(crc32.ChecksumIEEE(value)) ^ offset
}

// printedTally adds up the lines of Tally.java or tally.py.
func printedTally(output string) (y tally) {
	for _, line := range lines(output) {
		var partition, records, sum int64
		if _, err := fmt.Sscanf(line, "tally %d %d %d", &partition, &records, &sum); err == nil {
			y[partition].records += records
			y[partition].sum += sum
		}
	}
	return y
}

// A history is a tiered topic on brokers whose disks are far too small for it. Brokers and clients have default settings.
type history struct {
	*fixture
	historyScale
	ctx   context.Context
	store *seaweed.Relay
	disks []*smallDisk
}

func newHistory(t *testing.T, server *seaweed.Server) *history {
	t.Helper()
	store, err := server.Relay()
	testkit.Must(t, err)
	t.Cleanup(store.Close)
	h := &history{historyScale: chosenScale(), store: store}
	for range 3 {
		h.disks = append(h.disks, newSmallDisk(t, h.diskBytes))
	}
	h.fixture = newPreparedFixture(t, nil, func(id int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--dir", filepath.Join(h.disks[id-1].dir, "broker"), "--object-store", store.URL("tiers"))
		cmd.Env = append(cmd.Env, seaweed.Env()...)
	})
	ctx, cancel := context.WithTimeout(t.Context(), h.patience)
	t.Cleanup(cancel)
	h.ctx = ctx
	return h
}

func TestSmallDisksTakeTenTimesTheirRoomAndEveryClientReadsItBackThroughKillsAndOutages(t *testing.T) {
	t.Parallel()
	h := newHistory(t, seaweed.Start(t))
	_, err := h.client.CreateTopic(h.ctx, client.TopicSpec{Name: historyTopic, Partitions: historyPartitions, Config: h.config})
	testkit.Must(t, err)

	began := time.Now()
	written := h.writeThroughFaults()
	t.Logf("wrote %d MB in %v", h.records*historyRecordBytes/1e6, time.Since(began).Round(time.Second))
	h.awaitRoom()

	began = time.Now()
	for reader, got := range h.readThroughFaults() {
		if got != written {
			t.Errorf("%s read %v, want %v", reader, got, written)
		}
	}
	t.Logf("read them three times in %v", time.Since(began).Round(time.Second))
	for i, disk := range h.disks {
		t.Logf("broker %d used at most %d MB of its %d", i+1, disk.peakBytes.Load()/1e6, h.diskBytes/1e6)
	}
}

// A job is a goroutine that works through the records.
type job struct {
	records atomic.Int64
	done    chan struct{}
	// These are set once done is closed.
	tally tally
	err   error
}

func (h *history) startJob(work func(context.Context, *job) error) *job {
	ctx, cancel := context.WithCancel(h.ctx)
	j := &job{done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.err = work(ctx, j)
	}()
	h.t.Cleanup(func() {
		cancel()
		<-j.done
	})
	return j
}

func ended(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// during waits for something that has to happen before the job ends.
func (h *history) during(j *job, what string, happened func() bool) {
	h.t.Helper()
	testkit.Within(h.patience).Retry(h.t, what, func() error {
		if ended(j.done) {
			h.t.Fatalf("the client ended after %d records, before %s: %v", j.records.Load(), what, j.err)
		}
		if !happened() {
			return fmt.Errorf("the client is at record %d", j.records.Load())
		}
		return nil
	})
}

func (h *history) awaitTenths(j *job, tenths int64) {
	h.t.Helper()
	h.during(j, fmt.Sprintf("%d%% of the records", 10*tenths), func() bool { return j.records.Load() >= h.records*tenths/10 })
}

func (h *history) finish(j *job) tally {
	h.t.Helper()
	<-j.done
	if j.err != nil {
		h.t.Fatalf("after %d records: %v", j.records.Load(), j.err)
	}
	return j.tally
}

// cutStore fails every request until the store is mended, and counts them.
func (h *history) cutStore() *atomic.Int64 {
	refused := new(atomic.Int64)
	h.store.Admit(func(*http.Request) bool {
		refused.Add(1)
		return false
	})
	return refused
}

// write goes as fast as it can, which is faster than the store.
func (h *history) write(ctx context.Context, j *job) error {
	producer, err := h.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, StopOnFailure: true})
	if err != nil {
		return err
	}
	noise, value := rand.NewChaCha8([32]byte{}), make([]byte, historyRecordBytes)
	for n := int64(0); n < h.records && err == nil; n = j.records.Add(1) {
		_, _ = noise.Read(value) // It never fails.
		partition := int32(n % historyPartitions)
		j.tally.add(partition, n/historyPartitions, value)
		_, err = producer.Enqueue(ctx, client.Record{Topic: historyTopic, Partition: partition, Value: value})
	}
	return errors.Join(err, producer.Close(ctx))
}

func (h *history) writeThroughFaults() tally {
	writer := h.startJob(h.write)
	h.awaitTenths(writer, 1)
	h.t.Log("a leader dies, and comes back behind the others' local start")
	killed := h.killLeader(historyTopic, 0)
	h.awaitTenths(writer, 3)
	testkit.Must(h.t, h.Restart(h.ctx, killed))

	h.awaitTenths(writer, 5)
	h.t.Log("the store is down until the disks are full, and a leader dies meanwhile")
	h.cutStore()
	h.during(writer, "a majority of full disks", func() bool { return h.fullDisks() >= 2 })
	testkit.Must(h.t, h.Restart(h.ctx, h.killLeader(historyTopic, 1)))
	time.Sleep(h.outage)
	h.store.Admit(nil)

	h.awaitTenths(writer, 8)
	testkit.Must(h.t, h.Restart(h.ctx, h.killLeader(historyTopic, 2)))
	return h.finish(writer)
}

func (h *history) fullDisks() (full int) {
	for _, disk := range h.disks {
		if h.diskBytes-disk.usedBytes() < reserveBytes {
			full++
		}
	}
	return full
}

// awaitRoom waits until the backlog has gone, though nothing more is written.
func (h *history) awaitRoom() {
	h.t.Helper()
	eventually(h.t, "room on every disk", func() error {
		if full := h.fullDisks(); full > 0 {
			return fmt.Errorf("%d are full", full)
		}
		return h.CheckHealth(h.ctx, h.IDs()...)
	})
}

// readThroughFaults holds each reader once it has begun, so that the faults meet them all in the remote records.
func (h *history) readThroughFaults() map[string]tally {
	const microBatches = 5
	children := map[string]*child{
		"Spark": spark(h.t, "python/tally.py", h.bootstrap, historyTopic, fmt.Sprint(h.records/microBatches+historyPartitions), tempDir(h.t)),
		"Java":  spawn(h.t, java(h.t, "Tally", h.bootstrap, historyTopic)),
	}
	h.awaitTally(children["Java"])
	children["Java"].Pause()
	h.awaitTally(children["Spark"])
	reader := h.startJob(h.readAll)
	h.during(reader, "the first records", func() bool { return reader.records.Load() > 0 })

	h.t.Log("the store is down under the readers, and a leader dies meanwhile")
	refused := h.cutStore()
	children["Java"].Resume()
	killed := h.killLeader(historyTopic, 0)
	time.Sleep(h.outage)
	for name, c := range children {
		if ended(c.Done()) {
			h.t.Fatalf("%s has ended before the store was back: %v", name, c.Wait(h.ctx))
		}
	}
	h.during(reader, "a refused request", func() bool { return refused.Load() > 0 })
	h.store.Admit(nil)
	testkit.Must(h.t, h.Restart(h.ctx, killed))
	h.awaitTenths(reader, 4)
	testkit.Must(h.t, h.Restart(h.ctx, h.killLeader(historyTopic, 1)))

	tallies := map[string]tally{"Go": h.finish(reader)}
	for name, c := range children {
		if err := c.Wait(h.ctx); err != nil {
			h.t.Fatalf("%s: %v", name, err)
		}
		tallies[name] = printedTally(c.stdout.String())
	}
	return tallies
}

// awaitTally waits for a child's first records, which for Spark are a whole micro-batch.
func (h *history) awaitTally(c *child) {
	h.t.Helper()
	testkit.Within(h.patience).Retry(h.t, "the first records", func() error {
		if output := c.stdout.String(); !ended(c.Done()) && printedTally(output) == (tally{}) {
			return fmt.Errorf("the output is %q", output)
		}
		return nil
	})
}

func (h *history) readAll(ctx context.Context, j *job) error {
	for batch, err := range h.client.ReadBatches(ctx, client.ReadConfig{Topic: historyTopic, From: client.Earliest, StopAtEnd: true}) {
		if err != nil {
			return err
		}
		for _, r := range batch.Records {
			j.tally.add(r.Partition, r.Offset, r.Value)
		}
		j.records.Add(int64(len(batch.Records)))
	}
	return nil
}
