package traffic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

func (w *Workload) startKafkaActors() {
	for _, p := range lasting {
		w.advance(cursor{partition: p, kafka: true}, 0)
	}
	for i := range events {
		w.startClient(&w.members, history.Client{Name: fmt.Sprint("kafka-member", i), Role: history.Member, Group: kafkaGroup}, nil, (*actor).invoice)
	}
	w.startActor(&w.members, "kafka-visitor", nil, (*actor).visit)
	w.startClient(&w.writers, history.Client{Name: "kafka-producer", Role: history.Producer, Partitions: sources}, nil, (*actor).produceKafka)
	w.startClient(&w.writers, history.Client{Name: "kafka-transactor", Role: history.Transactor}, nil, func(a *actor) { a.transactKafka(firstProtocol()) })
	w.startClient(&w.writers, history.Client{Name: "kafka-890-transactor", Role: history.Transactor}, nil, func(a *actor) { a.transactKafka() })
	w.startClient(&w.readers, history.Client{Name: "kafka-reader", Role: history.Reader, Partitions: lasting}, nil, func(a *actor) { a.readKafkaIn("") })
}

// A kafkaClient is franz-go, with timeouts so short that it retries within a fault.
type kafkaClient struct {
	*kgo.Client
	close func()
	// disconnected says that a request may have gone unanswered, and may yet arrive.
	disconnected atomic.Bool
}

// OnBrokerDisconnect implements [kgo.HookBrokerDisconnect].
func (k *kafkaClient) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { k.disconnected.Store(true) }

// OnNewClient implements [kgo.HookNewClient], which comes before any other hook.
func (k *kafkaClient) OnNewClient(franz *kgo.Client) { k.Client = franz }

// OnBrokerConnect implements [kgo.HookBrokerConnect].
func (k *kafkaClient) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	k.refreshAfterTimeout(err)
}

// OnBrokerE2E implements [kgo.HookBrokerE2E].
func (k *kafkaClient) OnBrokerE2E(_ kgo.BrokerMetadata, _ int16, e2e kgo.BrokerE2E) {
	k.refreshAfterTimeout(e2e.Err())
}

// refreshAfterTimeout spares the client the wait for its MetadataMaxAge.
// A franz-go producer keeps trying a leader that is silent until its metadata is that old.
func (k *kafkaClient) refreshAfterTimeout(err error) {
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		k.ForceMetadataRefresh()
	}
}

// A kafkaLog takes the warnings of franz-go, which retries most errors without returning them.
type kafkaLog struct{ *actor }

// Level implements [kgo.Logger].
func (kafkaLog) Level() kgo.LogLevel { return kgo.LogLevelWarn }

// Log implements [kgo.Logger].
func (l kafkaLog) Log(_ kgo.LogLevel, message string, details ...any) {
	l.remember(fmt.Errorf("%s %v", message, details))
}

func (a *actor) dialKafka(options ...kgo.Opt) (k *kafkaClient, err error) {
	seeds, dial := a.bootstrap(a.KafkaBrokers)
	overhead := hastyTimeout / 2
	if dial == nil {
		options = append(options, kgo.DialTimeout(hastyTimeout))
	} else {
		// Each request that is queued for a silent broker tries to connect in turn, and one for metadata waits behind them all.
		overhead = hastyTimeout / 4
		options = append(options, kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, overhead)
			defer cancel()
			return dial(ctx, address)
		}))
	}
	backoff := a.stretch(2*retryPause, hastyTimeout/4)
	// Retries take the known brokers in turn, and then a seed. With equal pauses in virtual
	// time, one request can get the seed in every round, and that for metadata never.
	jittered := func(int) time.Duration { return backoff/2 + rand.N(backoff) }
	k = new(kafkaClient)
	_, err = kgo.NewClient(append(options,
		kgo.SeedBrokers(seeds...), kgo.WithHooks(k), kgo.WithLogger(kafkaLog{a}),
		kgo.AlwaysRetryEOF(), // Or a proxy that hangs up for a dead broker is taken for a sign of missing TLS.
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchCompression(pick(a.random, kgo.NoCompression(), kgo.SnappyCompression(), kgo.Lz4Compression())),
		kgo.ProduceRequestTimeout(hastyTimeout/2), kgo.RequestTimeoutOverhead(overhead), kgo.FetchMaxWait(a.stretch(hastyTimeout/4, hastyTimeout)),
		kgo.MetadataMinAge(backoff), kgo.RetryBackoffFn(jittered),
		kgo.MetadataMaxAge(5*time.Second), // It learns in no other way that its coordinator has a new address.
	)...)
	if err != nil {
		return nil, err
	}
	// The readers stop last. Closing the client then ends the waits that outlast a context.
	k.close = wait.Go(a.readers.ctx, func(ctx context.Context) {
		<-ctx.Done()
		k.Close()
	})
	return k, nil
}

// noteKafka records an error unless a fault can cause it, or it is one of the expected.
func (a *actor) noteKafka(err error, expected ...error) {
	a.remember(err)
	_, network := errors.AsType[net.Error](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	if err == nil || network || hungUp || kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) {
		return
	}
	// franz-go does not export this one. A broker that it knew has died, and the metadata no longer lists it.
	if strings.HasSuffix(err.Error(), "unknown broker") {
		return
	}
	expected = append(expected, context.Canceled, io.EOF, io.ErrUnexpectedEOF, kgo.ErrClientClosed)
	if !slices.ContainsFunc(expected, func(excuse error) bool { return errors.Is(err, excuse) }) {
		a.surprise(err)
	}
}

// readKafkaIn follows the committed records of the lasting partitions from their beginnings. rack may be empty.
func (a *actor) readKafkaIn(rack string) {
	topics := topicsOf(lasting)
	// After a trim it goes on at the start. The checker knows how much may have been trimmed.
	k, err := a.dialKafka(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.Rack(rack))
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.close()
	for a.pace(retryPause) {
		k.ResumeFetchTopics(topics...)
		ctx, stop := a.untilRest()
		for ctx.Err() == nil {
			for _, poll := range a.pollKafka(ctx, k, history.Poll{Reader: a.name}) {
				a.advance(cursor{partition: poll.Partition, kafka: true, rack: rack}, poll.Records[len(poll.Records)-1].Offset+1)
			}
			a.linger(a.stretch(retryPause, maxUrgentPause/2))
		}
		stop()
		k.PauseFetchTopics(topics...)
	}
}

// pollKafka waits for records, and adds those of each partition to the history, as a completed copy of blank.
func (a *actor) pollKafka(ctx context.Context, k *kafkaClient, blank history.Poll) (polls []history.Poll) {
	start := a.Recorder.Now()
	fetches := k.PollFetches(ctx)
	span := a.Recorder.Since(start)
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		a.noteKafka(fetched.Err, membershipLost...)
		poll := blank
		poll.Span, poll.Partition, poll.Kafka = span, history.Partition{Topic: fetched.Topic, Number: fetched.Partition}, true
		for _, r := range fetched.Records {
			record := client.Record{Offset: r.Offset, Key: r.Key, Value: r.Value, AppendTime: r.Timestamp}
			for _, header := range r.Headers {
				record.Headers = append(record.Headers, client.Header(header))
			}
			poll.Records = append(poll.Records, recordOf(record))
		}
		if len(poll.Records) > 0 {
			polls = append(polls, poll)
		}
	})
	a.Recorder.With(func(h *history.History) { h.Polls = append(h.Polls, polls...) })
	return polls
}
