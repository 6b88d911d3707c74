package traffic

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

func (w *Workload) startKafkaActors() {
	w.mu.Lock()
	for _, p := range partitions {
		w.positions[cursor{partition: p, kafka: true}] = 0
	}
	w.mu.Unlock()
	w.startActor(&w.writers, "kafka-producer", nil, (*actor).produceKafka)
	w.startActor(&w.writers, "kafka-transactor", nil, (*actor).transactKafka)
	w.startActor(&w.readers, "kafka-reader", nil, (*actor).readKafka)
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

func (a *actor) dialKafka(options ...kgo.Opt) (k *kafkaClient, err error) {
	k = new(kafkaClient)
	k.Client, err = kgo.NewClient(append(options,
		kgo.SeedBrokers(a.KafkaBrokers()...), kgo.WithHooks(k),
		kgo.AlwaysRetryEOF(), // Or a proxy that hangs up for a dead broker is taken for a sign of missing TLS.
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchCompression(pick(a.random, kgo.NoCompression(), kgo.SnappyCompression(), kgo.Lz4Compression())),
		kgo.ProduceRequestTimeout(hastyTimeout/2), kgo.RequestTimeoutOverhead(hastyTimeout/2), kgo.FetchMaxWait(hastyTimeout/4),
		kgo.MetadataMinAge(2*retryPause), kgo.RetryBackoffFn(func(int) time.Duration { return 2 * retryPause }),
	)...)
	if err != nil {
		return nil, err
	}
	// The readers stop last. Closing the client then ends the waits that outlast a context.
	closeOnce := sync.OnceFunc(k.Close)
	forget := context.AfterFunc(a.readers.ctx, closeOnce)
	k.close = func() {
		forget()
		closeOnce()
	}
	return k, nil
}

// noteKafka records an error unless a fault can cause it, or it is one of the expected.
func (a *actor) noteKafka(err error, expected ...error) {
	_, network := errors.AsType[net.Error](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	if err == nil || network || hungUp || kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) {
		return
	}
	// franz-go does not export this one. A broker that it knew has died, and the metadata no longer lists it.
	if err.Error() == "unknown broker" {
		return
	}
	expected = append(expected, context.Canceled, io.EOF, io.ErrUnexpectedEOF, kgo.ErrClientClosed)
	if !slices.ContainsFunc(expected, func(excuse error) bool { return errors.Is(err, excuse) }) {
		a.surprise(err)
	}
}

// readKafka follows the committed records of every partition from its beginning.
func (a *actor) readKafka() {
	// After a trim it goes on at the start. The checker knows how much may have been trimmed.
	k, err := a.dialKafka(kgo.ConsumeTopics(Topics()...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.close()
	for a.pace(retryPause) {
		start := a.Recorder.Now()
		fetches := k.PollFetches(a.ctx)
		span := a.Recorder.Since(start)
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			a.noteKafka(fetched.Err)
			if len(fetched.Records) > 0 {
				a.recordKafka(span, fetched)
			}
		})
	}
}

func (a *actor) recordKafka(span history.Span, fetched kgo.FetchTopicPartition) {
	poll := history.Poll{Span: span, Reader: a.name, Partition: history.Partition{Topic: fetched.Topic, Number: fetched.Partition}, Kafka: true}
	for _, r := range fetched.Records {
		poll.Records = append(poll.Records, history.Record{Offset: r.Offset, Value: strings.TrimRight(string(r.Value), padding), AppendMs: r.Timestamp.UnixMilli()})
	}
	a.Recorder.With(func(h *history.History) { h.Polls = append(h.Polls, poll) })
	a.mu.Lock()
	defer a.mu.Unlock()
	a.positions[cursor{partition: poll.Partition, kafka: true}] = poll.Records[len(poll.Records)-1].Offset + 1
}
