package served_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	goleak.VerifyTestMain(m)
}

const (
	topic      = "orders"
	group      = "billing"
	protected  = "protect.groups=" + group
	valueBytes = 200
)

type cluster struct{ *embedded.Cluster }

// start returns a cluster that has the topic, with one partition. Settings are key=value.
func start(t *testing.T, size int, settings ...string) *cluster {
	virtual.Parallel(t)
	c := &cluster{embedded.NewCluster(t, size, embedded.Kafka, embedded.HTTP)}
	c.Create(topic, 1, settings...)
	return c
}

func (c *cluster) kafka(options ...kgo.Opt) *kgo.Client {
	return c.Franz(append([]kgo.Opt{
		kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.FetchMaxWait(100 * time.Millisecond),
	}, options...)...)
}

func value(number int64) []byte { return fmt.Appendf(nil, "%0*d", valueBytes, number) }

func record(number int64) client.Record { return client.Record{Topic: topic, Value: value(number)} }

// write appends the records with the numbers from up to to.
func (c *cluster) write(from, to int64) {
	c.T.Helper()
	p := c.Producer(client.ProducerConfig{BufferBytes: 32 << 10})
	for number := from; number < to; number++ {
		_, err := p.Enqueue(c.Ctx, record(number))
		testkit.Must(c.T, err)
	}
	testkit.Must(c.T, p.Close(c.Ctx))
}

// expectStart checks where the log starts once retention has had its turn. The
// sign is an unprotected topic that is emptied twice, so by two different rounds.
func (c *cluster) expectStart(want int64) {
	c.T.Helper()
	const witness = "witness"
	if _, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: witness, Config: map[string]string{"retention.ms": "0"}}); !errors.Is(err, client.ErrTopicExists) {
		testkit.Must(c.T, err)
	}
	p := c.Producer(client.ProducerConfig{})
	for range 2 {
		at, err := p.Send(c.Ctx, client.Record{Topic: witness})
		testkit.Must(c.T, err)
		c.Eventually("retention has run", func() bool { return c.Offsets(witness)[0].StartOffset > at.Offset })
	}
	c.Eventually("retention has reached the group", func() bool { return c.Offsets(topic)[0].StartOffset >= want })
	if got := c.Offsets(topic)[0].StartOffset; got != want {
		c.T.Fatalf("the log starts at %d, want %d", got, want)
	}
}

func (c *cluster) expectBehind(err error) {
	c.T.Helper()
	if !errors.Is(err, client.ErrGroupBehind) || !strings.Contains(err.Error(), `group "billing" is`) {
		c.T.Fatalf("got %v, want to be told that the group is behind", err)
	}
}

// expectHeldBack checks that a new producer's record is refused.
func (c *cluster) expectHeldBack() error {
	c.T.Helper()
	_, err := c.Producer(client.ProducerConfig{DeliveryTimeout: patience}).Send(c.Ctx, record(0))
	c.expectBehind(err)
	return err
}

// patience is for waits that are meant to run out. It leaves a busy machine time for one refusal.
const patience = time.Second
