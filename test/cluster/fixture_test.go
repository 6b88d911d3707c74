package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const topic = "log"

// A fixture is a cluster with one partition, and a model of what that must hold.
type fixture struct {
	*cluster.Cluster
	t        *testing.T
	ctx      context.Context
	client   *client.Client
	producer *client.Producer

	want  []string // The value at each offset.
	start int64    // The first offset that is retained.
}

func newFixture(t *testing.T, config cluster.Config, topicConfig map[string]string) *fixture {
	t.Helper()
	f := &fixture{Cluster: cluster.New(t, config), t: t}
	var cancel context.CancelFunc
	f.ctx, cancel = context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)

	f.openClient()
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: topic, Config: topicConfig})
	testkit.Must(t, err)
	testkit.Must(t, f.WaitHealthy(f.ctx))
	f.producer = f.newProducer(client.ProducerConfig{})
	return f
}

func (f *fixture) openClient() {
	c, err := client.New(client.Config{Brokers: f.Addrs(), Timeout: patience, TLS: f.adminTLS()})
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { testkit.Must(f.t, c.Close()) })
	f.client = c
}

func (f *fixture) newProducer(config client.ProducerConfig) *client.Producer {
	p, err := f.client.NewProducer(config)
	testkit.Must(f.t, err)
	// The test's context has ended by then, so this does not wait. Tests check their own acks.
	f.t.Cleanup(func() { _ = p.Close(f.t.Context()) })
	return p
}

func (f *fixture) leader(except ...int) int {
	f.t.Helper()
	id, err := f.Leader(f.ctx, topic, 0, except...)
	testkit.Must(f.t, err)
	return id
}

func (f *fixture) restart(ids ...int) {
	f.t.Helper()
	testkit.Must(f.t, f.Restart(f.ctx, ids...))
	testkit.Must(f.t, f.WaitHealthy(f.ctx))
}

func value(offset int64) string {
	return fmt.Sprintf("record-%07d-%s", offset, strings.Repeat(".", 100))
}

func (f *fixture) end() int64 { return int64(len(f.want)) }

// A pending record is one that the model holds and the producer may not have delivered yet.
type pending struct {
	ack    client.Ack
	offset int64
}

func (f *fixture) enqueue(n int) []pending {
	f.t.Helper()
	records := make([]pending, n)
	for i := range records {
		ack, err := f.producer.Enqueue(f.ctx, client.Record{Topic: topic, Value: []byte(value(f.end()))})
		testkit.Must(f.t, err)
		records[i] = pending{ack, f.end()}
		f.want = append(f.want, value(f.end()))
	}
	return records
}

func (f *fixture) wantAcks(records []pending) {
	f.t.Helper()
	for _, r := range records {
		position, err := r.ack.Wait(f.ctx)
		if err != nil || position.Offset != r.offset {
			f.t.Fatalf("record %d was acknowledged at offset %d, %v", r.offset, position.Offset, err)
		}
	}
}

func (f *fixture) append(n int) {
	f.t.Helper()
	f.wantAcks(f.enqueue(n))
}

// wantLog reads the partition through the client library and compares it with the model.
func (f *fixture) wantLog() {
	f.t.Helper()
	var got []string
	for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(f.t, err)
		if due := f.start + int64(len(got)); r.Offset != due {
			f.t.Fatalf("read offset %d where %d was due", r.Offset, due)
		}
		got = append(got, string(r.Value))
	}
	testkit.WantEqual(f.t, "the log", got, f.want[f.start:]...)
}

// wantLogOn compares one broker's own copy with the model. It leaves the broker
// as the only one with the latest record, so that it must win the election, and
// reads through a stream, which a broker never passes on.
func (f *fixture) wantLogOn(id int) {
	f.t.Helper()
	if leader := f.leader(); leader != id {
		third := f.IDs(id, leader)[0]
		f.Kill(third)
		f.append(1)
		f.Kill(leader)
		testkit.Must(f.t, f.Restart(f.ctx, third))
	}
	if leader := f.leader(); leader != id {
		f.t.Fatalf("broker %d leads without the latest record, which only broker %d has", leader, id)
	}
	var got []string
	eventually(f.t, "the leader to serve", func() (err error) {
		got, err = f.streamFrom(id)
		return err
	})
	testkit.WantEqual(f.t, fmt.Sprintf("the log of broker %d", id), got, f.want[f.start:]...)
}

func (f *fixture) streamFrom(id int) ([]string, error) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	stream, err := f.API(id).FetchStream(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(&millpondv1.FetchStreamRequest{Subscribe: []*millpondv1.Subscription{
		{Id: 1, Fetch: &millpondv1.FetchRequest{Topic: topic, Offset: f.start}, CreditBytes: 1 << 30},
	}})
	if err != nil {
		return nil, err
	}
	var values []string
	for {
		response, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		if response.GetError() != nil {
			return nil, errors.New(response.GetError().String())
		}
		result := response.GetResult()
		for _, r := range result.GetRecords() {
			values = append(values, string(r.GetValue()))
		}
		if result.GetNextOffset() >= result.GetEndOffset() {
			return values, nil
		}
	}
}

// awaitOnDisk waits until text is, or is not, somewhere in a broker's files.
func (f *fixture) awaitOnDisk(id int, text string, want bool) {
	f.t.Helper()
	eventually(f.t, fmt.Sprintf("the disk of broker %d", id), func() error {
		files, err := snapshot(f.Dir(id))
		if errors.Is(err, fs.ErrNotExist) {
			return err // The broker deleted a file as we looked.
		}
		testkit.Must(f.t, err)
		found := false
		for _, data := range files {
			found = found || strings.Contains(data, text)
		}
		if found != want {
			return fmt.Errorf("holds %q: %v", text, found)
		}
		return nil
	})
}

// sequenced is an idempotent write of one record, for a test to send and retry by itself.
func sequenced(producer int64, sequence int32, value string) *millpondv1.ProduceRequest {
	return &millpondv1.ProduceRequest{
		Topic:    topic,
		Records:  []*millpondv1.Record{{Value: []byte(value)}},
		Sequence: &millpondv1.Sequence{ProducerId: producer, First: sequence},
	}
}

// produce sends a request until a leader answers it.
func (f *fixture) produce(request *millpondv1.ProduceRequest) (response *millpondv1.ProduceResponse) {
	f.t.Helper()
	eventually(f.t, "a leader to answer", func() (err error) {
		response, err = f.API(f.leader()).Produce(f.ctx, request)
		if err != nil && !retriable(errorCode(err)) {
			f.t.Fatalf("produce: %v", err)
		}
		return err
	})
	return response
}

// appendSequenced writes the model's next record under a producer id, and returns its offset.
func (f *fixture) appendSequenced(producer int64, sequence int32) int64 {
	f.t.Helper()
	offset := f.end()
	f.want = append(f.want, value(offset))
	if response := f.produce(sequenced(producer, sequence, value(offset))); response.GetOffset() != offset {
		f.t.Fatalf("sequence %d got {%v}, want offset %d", sequence, response, offset)
	}
	return offset
}

// wantRecognised sends again what appendSequenced did.
func (f *fixture) wantRecognised(producer int64, sequence int32, offset int64) {
	f.t.Helper()
	request := sequenced(producer, sequence, value(offset))
	request.RetryAgeMs = 1
	if response := f.produce(request); !response.GetDuplicate() || response.GetOffset() != offset {
		f.t.Fatalf("the retry of sequence %d got {%v}, want a duplicate at offset %d", sequence, response, offset)
	}
}

// errorCode is unspecified for an error that carries none, such as a deadline.
func errorCode(err error) millpondv1.ErrorCode {
	for _, detail := range status.Convert(err).Details() {
		if e, ok := detail.(*millpondv1.Error); ok {
			return e.GetCode()
		}
	}
	return millpondv1.ErrorCode_ERROR_CODE_UNSPECIFIED
}

func retriable(code millpondv1.ErrorCode) bool {
	return slices.Contains([]millpondv1.ErrorCode{
		millpondv1.ErrorCode_ERROR_CODE_UNSPECIFIED,
		millpondv1.ErrorCode_ERROR_CODE_NOT_LEADER,
		millpondv1.ErrorCode_ERROR_CODE_UNAVAILABLE,
		millpondv1.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN,
	}, code)
}

func (f *fixture) metadataLeader(ask int) (leader int) {
	f.t.Helper()
	eventually(f.t, "a metadata leader", func() error {
		status, err := f.API(ask).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
		if leader = int(status.GetMetadataLeader()); err == nil && leader == 0 {
			return errors.New("there is none")
		}
		return err
	})
	return leader
}
