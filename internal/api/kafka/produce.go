package kafka

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// Earlier versions carry older formats. They are advertised only because
	// librdkafka takes them as the sign that a broker accepts compression.
	firstBatchProduceVersion = 3
	firstZstdProduceVersion  = 7 // KIP-110
)

// write is one partition's part of a Produce request.
type write struct {
	topic *metadata.Topic
	data  []byte
	// frameBytes is the size of the request, into which data points.
	frameBytes int
	outcome    chan written
	follows    bool
	stored     func()
}

type written struct {
	*api.ProduceResponse
	err error
}

// produce queues every batch before the connection's next request is read, which keeps a producer's batches in order.
func produce(ctx context.Context, c *call, request *kmsg.ProduceRequest) finisher {
	deadline := time.Now().Add(requestTimeout(request.TimeoutMillis))
	queueCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	catalog := c.service.Metadata.Catalog()
	var writes []write
	for _, t := range request.Topics {
		refusal := c.checkProduce(t.Topic, orEmpty(request.TransactionID))
		for _, p := range t.Partitions {
			w := write{data: p.Records, frameBytes: c.frameBytes, outcome: make(chan written, 1)}
			// Entered before any refusal, which the batches behind it must not overtake.
			w.follows, w.stored = c.conn.unacknowledged.enter(t.Topic, p.Partition, p.Records)
			var transactionalID string
			err := refusal
			if err == nil {
				w.topic, err = catalog.Find(queueCtx, t.Topic, p.Partition)
			}
			if err == nil {
				transactionalID, err = w.check(request)
			}
			writes = append(writes, w)
			if err != nil {
				w.outcome <- written{err: err}
				continue
			}
			if request.Acks == 0 {
				w.queueOrWait(queueCtx, c, p.Partition, transactionalID)
			} else {
				w.queueOrRefuse(queueCtx, c, p.Partition, transactionalID)
			}
		}
	}
	return func() (kmsg.Response, error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return finishProduce(ctx, c, request, writes)
	}
}

func (w write) queue(ctx context.Context, c *call, number int32, transactionalID string) {
	// Kafka's acks=1 returns an offset, which a batch has only once it is committed. So all wait for that.
	c.service.Writes.AppendKafka(ctx, &api.ProduceRequest{
		Topic: w.topic.GetName(), TopicId: w.topic.GetId(), Partition: number, Batch: w.detached(),
		Acks: api.Acks_ACKS_ALL, TransactionalId: transactionalID,
	}, w.follows, func(response *api.ProduceResponse, err error) {
		if err == nil {
			w.stored()
		}
		w.outcome <- written{response, err}
	})
}

// detached returns the batch in a buffer that holds little else. The log and its cache keep a batch long after
// its request is answered, and count only the batch. A request of one batch, which is the most common, is not copied.
func (w write) detached() []byte {
	if w.frameBytes <= len(w.data)+len(w.data)/8 {
		return w.data
	}
	return bytes.Clone(w.data)
}

// check applies the rules that only Kafka has, and returns the batch's transactional id, if it has one.
func (w write) check(request *kmsg.ProduceRequest) (transactionalID string, err error) {
	header, err := batch.ParseHeader(w.data)
	_, limited := w.topic.GetConfig()["max.message.bytes"]
	switch {
	case request.Acks < -1 || request.Acks > 1:
		return "", refuse(kerr.InvalidRequiredAcks, "acks is -1, 0 or 1, not %d", request.Acks)
	case request.Version < firstBatchProduceVersion:
		return "", refuse(kerr.UnsupportedVersion, "Produce is served from version %d", firstBatchProduceVersion)
	case err != nil:
		return "", refuse(kerr.InvalidRecord, "a partition takes exactly one batch of format 2: %v", err)
	case header.Codec() == batch.Zstd && request.Version < firstZstdProduceVersion:
		return "", refuse(kerr.UnsupportedCompressionType, "zstd needs Produce version %d", firstZstdProduceVersion)
	// Whoever sets the limit for Kafka's clients expects Kafka's meaning, which leaves nothing for framing.
	case limited && int64(len(w.data)) > w.topic.Settings.MaxMessageBytes:
		return "", errcode.New(errcode.TooLarge, "the batch takes %d bytes: topic %q has max.message.bytes=%d",
			len(w.data), w.topic.GetName(), w.topic.Settings.MaxMessageBytes)
	case header.Transactional() && request.TransactionID != nil:
		return *request.TransactionID, nil
	}
	return "", nil
}

func finishProduce(ctx context.Context, c *call, request *kmsg.ProduceRequest, writes []write) (kmsg.Response, error) {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, t := range request.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			w := writes[0]
			writes = writes[1:]
			result := w.await(ctx)
			if result.err != nil && request.Acks == 0 {
				// Losing the connection is the only way for this producer to learn that it needs new metadata.
				return nil, fmt.Errorf("a write with acks=0 failed: %w", result.err)
			}
			answer := kmsg.NewProduceResponseTopicPartition()
			answer.Partition, answer.BaseOffset = p.Partition, -1
			answer.ErrorCode, answer.ErrorMessage = errorCode(result.err), errorMessage(result.err)
			if w.topic != nil {
				answer.LogStartOffset = c.service.Writes.KnownStart(w.topic, p.Partition)
			}
			if result.err == nil {
				answer.BaseOffset = result.GetOffset()
				if w.topic.Settings.LogAppendTime {
					answer.LogAppendTime = result.GetAppendTimeMs()
				}
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
	if request.Acks == 0 {
		return nil, nil
	}
	return response, nil
}

func (w write) await(ctx context.Context) (result written) {
	select {
	case result = <-w.outcome:
	case <-ctx.Done():
		if len(w.outcome) == 0 {
			return written{err: errcode.New(errcode.OutcomeUnknown, "the batch was not committed in time, and may still be")}
		}
		result = <-w.outcome
	}
	// Clients resend a corrupt batch, which is no use if it arrived as it was made.
	if errcode.CodeOf(result.err) == errcode.CorruptBatch && batch.Intact(w.data) {
		result.err = recode(result.err, kerr.InvalidRecord, errcode.CorruptBatch)
	}
	result.err = recode(result.err, kerr.InvalidRecord, errcode.Invalid)
	return result
}
