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
	"github.com/millpond-log/millpond/partition/served"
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
	topic     *metadata.Topic
	partition int32
	data      []byte
	// transactionalID is empty unless the batch is transactional.
	transactionalID string
	// err refuses the batch before it is queued.
	err error
	// frameBytes is the size of the request, into which data points.
	frameBytes int
	outcome    chan written
	served.KafkaBatch
	stored  func()
	refusal *recentRefusal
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
	response, acks := request.ResponseKind().(*kmsg.ProduceResponse), request.Acks
	for _, t := range request.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		name, refusal := topicToProduce(queueCtx, c, catalog, request, topicRef{t.Topic, t.TopicID})
		for _, p := range t.Partitions {
			w := write{data: p.Records, frameBytes: c.frameBytes, outcome: make(chan written, 1)}
			w.AcksAll = acks == -1
			// Entered before any refusal, which the batches behind it must not overtake.
			w.Follows, w.stored = c.conn.unacknowledged.enter(name, p.Partition, p.Records)
			err := refusal
			if err == nil {
				w.topic, err = topicRef{name, t.TopicID}.findPartition(queueCtx, catalog, p.Partition)
			}
			if err == nil {
				w.transactionalID, err = w.check(request)
			}
			w.partition, w.err = p.Partition, err
			answer := kmsg.NewProduceResponseTopicPartition()
			answer.Partition, answer.BaseOffset = p.Partition, -1
			topic.Partitions, writes = append(topic.Partitions, answer), append(writes, w)
		}
		response.Topics = append(response.Topics, topic)
	}
	if request.Version >= firstEnlistingProduceVersion {
		c.enlist(queueCtx, writes)
	}
	for i, w := range writes {
		switch {
		case w.err != nil:
			w.outcome <- written{err: w.err}
		case acks == 0:
			w.queueOrWait(queueCtx, c)
		default:
			w.refusal = w.queueOrRefuse(queueCtx, c)
		}
		writes[i] = w.withoutData()
	}
	// The partitions count the batches from here on, and nothing else refers to the request.
	// Were its loan kept until the answer, the writers of one stalled partition could take them all.
	c.frameUnused = true
	return func() (kmsg.Response, error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		answer, err := finishProduce(ctx, c, response, acks, writes)
		hintLeaders(c, response, writes)
		for _, w := range writes {
			if w.refusal != nil {
				w.refusal.answered(time.Now())
			}
		}
		return answer, err
	}
}

func (w write) queue(ctx context.Context, c *call) {
	stored, outcome := w.stored, w.outcome
	// Kafka's acks=1 returns an offset, which a batch has only once it is committed. So all wait for that.
	c.service.Writes.AppendKafka(ctx, &api.ProduceRequest{
		Topic: w.topic.GetName(), TopicId: w.topic.GetId(), Partition: w.partition, Batch: w.detached(),
		Acks: api.Acks_ACKS_ALL, TransactionalId: w.transactionalID,
	}, w.KafkaBatch, func(response *api.ProduceResponse, err error) {
		if err == nil {
			stored()
		}
		outcome <- written{response, err}
	})
}

// withoutData is for a write that has been queued or refused. A corrupt batch is refused before queue returns.
func (w write) withoutData() write {
	if len(w.outcome) > 0 {
		result := <-w.outcome
		// Clients resend a corrupt batch, which is no use if it arrived as it was made.
		if errcode.CodeOf(result.err) == errcode.CorruptBatch && batch.Intact(w.data) {
			result.err = recode(result.err, kerr.InvalidRecord, errcode.CorruptBatch)
		}
		w.outcome <- result
	}
	w.data = nil
	return w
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
	limited := w.topic.IsSet("max.message.bytes")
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
		return "", errcode.New(errcode.TooLarge, "the batch takes %d bytes: topic %q has %s",
			len(w.data), w.topic.GetName(), w.topic.Settings.MessageLimit())
	case header.Transactional() && request.TransactionID == nil:
		return "", refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a request with its transactional id")
	case header.Transactional():
		return *request.TransactionID, nil
	}
	return "", nil
}

func finishProduce(ctx context.Context, c *call, response *kmsg.ProduceResponse, acks int16, writes []write) (kmsg.Response, error) {
	room := maxRecordErrors
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			w, answer := writes[0], &topic.Partitions[i]
			writes = writes[1:]
			result := w.await(ctx)
			if response.Version >= firstAbortableProduceVersion {
				result.err = abortable(result.err)
			}
			if result.err != nil && acks == 0 {
				// Losing the connection is the only way for this producer to learn that it needs new metadata.
				return nil, fmt.Errorf("a write with acks=0 failed: %w", result.err)
			}
			answer.ErrorCode, answer.ErrorMessage = errorCode(produceError(result.err)), errorMessage(result.err)
			answer.ErrorRecords = recordErrors(result.err, room)
			room -= len(answer.ErrorRecords)
			// If a refusal's log start is past its last write, franz-go takes a new epoch and sends the batch again. In a
			// transaction it would then commit the rest, though what it wrote in the old epoch has been aborted.
			if w.topic != nil && (result.err == nil || w.transactionalID == "") {
				answer.LogStartOffset = c.service.Writes.KnownStart(w.topic, answer.Partition)
			}
			if result.err == nil {
				answer.BaseOffset = result.GetOffset()
				if w.topic.Settings.LogAppendTime {
					answer.LogAppendTime = result.GetAppendTimeMs()
				}
			}
		}
	}
	if acks == 0 {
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
	return result
}
