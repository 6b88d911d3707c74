package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// memoryCapBytes is an RLIMIT_DATA. It counts all the heap that Go has ever mapped, and Go dies when it is refused
	// more. Linux lets one large mapping past it, over addresses that were reserved, so the peak is checked too.
	memoryCapBytes = 640 << 20
	manyHeaders    = 33_000_000
)

// capped is one broker under the cap. Each input gets a new process if the one before has killed it.
type capped struct {
	*fixture
	console string
}

func newCapped(t *testing.T) *capped {
	console := reservePorts(t, 1).Addr(0)
	return &capped{console: console, fixture: newFixture(t, cluster.Config{Brokers: 1, Kafka: true, NoProxies: true, Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--http-listen", console)
	}}, nil)}
}

func TestCostlyInputsLeaveABrokerUnderAMemoryCapRunning(t *testing.T) {
	t.Parallel()
	cli := program(t, "./cmd/client")
	c := newCapped(t)
	c.storeUnchecked("headers", costly.ManyHeaders("k", 1), costly.ManyHeaders("k", manyHeaders), costly.ManyHeaders("next", 100_000))
	c.storeUnchecked("large", costly.LargeValue("k", 60<<20))
	const tooManyItems = "more than the limit of 500000"
	for _, input := range []struct {
		name string
		send func() error
		// refusal is in the error. Without one, the input must succeed.
		refusal string
	}{
		{"a batch of 33 million headers", func() error { return c.produce(costly.ManyHeaders("k", manyHeaders)) }, "33000000 headers, and the limit is 65536"},
		{"a batch of 100 MiB of zeros", func() error { return c.produce(costly.LargeValue("k", 100<<20)) }, "more than 67108864 bytes"},
		{"a batch of 100,000 zstd frames", func() error { return c.produce(costly.ManyFrames("k", 100_000)) }, ""},
		{"8 million empty records", func() error {
			return errorOf(c.API(1).Produce(c.ctx, costly.WithEmpty(&pb.ProduceRequest{Topic: topic}, "records", 8<<20)))
		}, tooManyItems},
		{"8 million empty headers on a stream", c.streamEmptyHeaders, tooManyItems},
		{"8 million empty offsets", func() error {
			return errorOf(c.API(1).CommitOffsets(c.ctx, costly.WithEmpty(&pb.CommitOffsetsRequest{Group: "g"}, "offsets", 8<<20)))
		}, tooManyItems},
		{"a topic named 100,000 times", func() error {
			described, err := c.API(1).Metadata(c.ctx, &pb.MetadataRequest{Topics: slices.Repeat([]string{topic}, 100_000)})
			return errors.Join(err, expect("topics", len(described.GetTopics()), 1))
		}, ""},
		{"small batches in large Kafka requests", c.produceBesideRefusedBatches, ""},

		{"stored headers: a seek by event time", func() error { return c.seek("headers", 1) }, ""},
		{"stored headers: a fetch as records", c.fetchRecords, "offset 1 has 33000000 headers, and the limit is 65536"},
		{"stored headers: the console", c.browse, ""},
		{"stored headers: the CLI", func() error { return c.consume(cli, "1") }, "offset 1 has 33000000 headers, and a reader's limit is 1048576: go on from offset 2"},
		{"stored headers: the CLI goes on", func() error { return c.consume(cli, "2") }, ""},
		{"stored headers: backup and restore", c.backUpAndRestore, ""},
		{"stored headers: compaction", c.compact, ""},
		{"24 seeks at once in a batch of 60 MiB", func() error { return c.seek("large", 24) }, ""},
	} {
		testkit.Must(t, unix.Prlimit(c.Pid(1), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCapBytes, Max: memoryCapBytes}, nil))
		err := input.send()
		if (err == nil) != (input.refusal == "") || !strings.Contains(fmt.Sprint(err), input.refusal) {
			t.Errorf("%s: got %.300v, want the refusal %q", input.name, err, input.refusal)
		}
		if _, err := c.API(1).Metadata(c.ctx, new(pb.MetadataRequest)); err != nil {
			t.Errorf("%s: the broker is gone: %.300v", input.name, err)
			c.restart(1)
		} else if peak := c.peakBytes(); peak > memoryCapBytes {
			t.Errorf("%s: the broker has held %d MiB", input.name, peak>>20)
			c.restart(1)
		}
	}
	t.Logf("the broker held %d MiB at most", c.peakBytes()>>20)
}

func (c *capped) peakBytes() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Pid(1)))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	testkit.Must(c.t, err, errorOf(fmt.Sscan(peak, &kiB)))
	return kiB << 10
}

func errorOf[Response any](_ Response, err error) error { return err }

func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%s: got %d, want %d", what, got, want)
	}
	return nil
}

func (c *capped) produce(data []byte) error {
	ctx, cancel := context.WithTimeout(c.ctx, patience/4)
	defer cancel()
	return errorOf(c.API(1).Produce(ctx, &pb.ProduceRequest{Topic: topic, Batch: data}))
}

// storeUnchecked makes a topic of one-record batches as 0.1.0 stored them. A restore does not look inside a batch.
func (c *capped) storeUnchecked(name string, batches ...[]byte) {
	nowMs := time.Now().UnixMilli()
	created := &pb.CatalogTopic{Name: name, Id: uuid.NewString(), ReplicationFactor: 1, PartitionsMs: []int64{0}}
	restore := &pb.Restore{Id: uint64(uuid.New().ID()) + 1, AsOfMs: nowMs, Topics: []*pb.CatalogTopic{created}}
	imported := &pb.ImportPartitionRequest{TopicId: created.GetId(), StartOffset: new(int64(0))}
	for i, data := range batches {
		imported.Batches = append(imported.Batches, &pb.StoredBatch{Data: data, Offset: int64(i), AppendTimeMs: nowMs, MaxEventTimeMs: costly.TimeMs})
	}
	imported.Batches[0].MaxEventTimeMs -= int64(len(batches) - 1) // so that a seek passes over the first of several
	testkit.Must(c.t, errorOf(c.API(1).BeginRestore(c.ctx, &pb.BeginRestoreRequest{Restore: restore})))
	eventually(c.t, "the import", func() error { return errorOf(c.API(1).ImportPartition(c.ctx, imported)) })
	testkit.Must(c.t, errorOf(c.API(1).FinishRestore(c.ctx, &pb.FinishRestoreRequest{Restore: restore})))
}

func (c *capped) streamEmptyHeaders() error {
	stream, err := c.API(1).ProduceStream(c.ctx)
	if err != nil {
		return err
	}
	record := costly.WithEmpty(new(pb.Record), "headers", 8<<20)
	_ = stream.Send(&pb.ProduceStreamRequest{Produce: &pb.ProduceRequest{Topic: topic, Records: []*pb.Record{record}}}) // Recv says why it failed
	return errorOf(stream.Recv())
}

// produceBesideRefusedBatches sends more than the cap in all, and a few bytes of each request are stored.
func (c *capped) produceBesideRefusedBatches() error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.KafkaAddrs()...), kgo.RequestRetries(0), embedded.RecordsByName())
	if err != nil {
		return err
	}
	defer producer.Close()
	const refusedBytes = 16 << 20
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Records: costly.LargeValue("k", 20)}, {Records: make([]byte, refusedBytes)},
	}}}
	for range memoryCapBytes / refusedBytes {
		response, err := request.RequestWith(c.ctx, producer.SeedBrokers()[0])
		if err != nil {
			return err
		}
		answers := response.Topics[0].Partitions
		if err := errors.Join(kerr.ErrorForCode(answers[0].ErrorCode), expect("the refusal", int(answers[1].ErrorCode), int(kerr.InvalidRecord.Code))); err != nil {
			return err
		}
	}
	return nil
}

func (c *capped) seek(name string, atOnce int) error {
	var seeks errgroup.Group
	for range atOnce {
		seeks.Go(func() error {
			listed, err := c.API(1).ListOffsets(c.ctx, &pb.ListOffsetsRequest{Topic: name, Clock: pb.Clock_CLOCK_EVENT, TimeMs: new(int64(costly.TimeMs))})
			if err == nil && listed.GetPartitions()[0].TimeOffset == nil {
				return fmt.Errorf("found nothing: %v", listed)
			}
			return err
		})
	}
	return seeks.Wait()
}

// fetchRecords gets the record before the one that is refused.
func (c *capped) fetchRecords() error {
	fetched, err := c.API(1).Fetch(c.ctx, &pb.FetchRequest{Topic: "headers"})
	if err != nil {
		return errors.New("the first record was refused too")
	}
	return errorOf(c.API(1).Fetch(c.ctx, &pb.FetchRequest{Topic: "headers", Offset: fetched.GetNextOffset()}))
}

func (c *capped) browse() error {
	browser := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := browser.Get("http://" + c.console + "/api/records?topic=headers&at=earliest")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if !strings.Contains(string(page), `"headerCount":33000000`) {
		return errors.Join(err, fmt.Errorf("the page is %s", page))
	}
	return nil
}

// consume runs the CLI, and so the library, under the same cap.
func (c *capped) consume(cli, from string) error {
	script := fmt.Sprintf(`ulimit -d %d && exec "$@"`, memoryCapBytes>>10)
	child := spawn(c.t, exec.Command("sh", "-c", script, "sh", cli, "--brokers", c.Addrs()[0], "consume", "headers", "--from", from, "-e"))
	if err := child.Wait(c.ctx); err != nil {
		return errors.New(child.stderr.String())
	}
	return nil
}

func (c *capped) backUpAndRestore() error {
	url := "file://" + tempDir(c.t)
	if _, err := backup.Run(c.ctx, c.client, backup.RunConfig{To: url, Logger: testkit.Quiet}); err != nil {
		return err
	}
	result, err := backup.Restore(c.ctx, c.client, backup.RestoreConfig{From: url, Topic: "headers", As: "copy"})
	if err != nil {
		return err
	}
	return expect("restored records", int(result.Cuts[0].EndOffset), 3)
}

// compact waits until the record with all the headers has superseded the first.
func (c *capped) compact() error {
	_, err := c.API(1).AlterTopic(c.ctx, &pb.AlterTopicRequest{Name: "headers", Config: map[string]string{"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}})
	if err != nil {
		return err
	}
	var fetched *pb.FetchResponse
	eventually(c.t, "the compaction", func() error {
		fetched, err = c.API(1).Fetch(c.ctx, &pb.FetchRequest{Topic: "headers", Encoding: pb.Encoding_ENCODING_BATCHES})
		if err != nil {
			return nil
		}
		return expect("the first offset", int(fetched.GetBatches()[0].GetBaseOffset()), 1)
	})
	return err
}
