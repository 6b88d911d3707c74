package served

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

var errTooBusy = errcode.New(errcode.Unavailable, "the broker was too busy to check the batch in time")

// encode returns the request's batch, or makes one of its plain records.
func (s *Writes) encode(topic *metadata.Topic, request *api.ProduceRequest) ([]byte, error) {
	if (len(request.GetBatch()) > 0) == (len(request.GetRecords()) > 0) {
		return nil, errcode.New(errcode.Invalid, "a produce request holds either a batch or at least one record")
	}
	sequence := request.GetSequence()
	if len(request.GetBatch()) > 0 {
		if sequence != nil {
			return nil, errcode.New(errcode.Invalid, "a batch holds its own sequence; the sequence field is for plain records")
		}
		return request.GetBatch(), nil
	}
	producer := batch.NoProducer
	if sequence != nil {
		if sequence.GetProducerId() < 0 || sequence.GetEpoch() < 0 || sequence.GetEpoch() > math.MaxInt16 {
			return nil, errcode.New(errcode.Invalid, "a producer id is not negative, and an epoch is 0 to %d", math.MaxInt16)
		}
		producer = batch.Producer{ID: sequence.GetProducerId(), Epoch: int16(sequence.GetEpoch()), Sequence: sequence.GetFirst()}
	}
	var builder batch.Builder
	nowMs, payloadBytes := s.Now().UnixMilli(), 0
	for _, plain := range request.GetRecords() {
		record := batch.Record{TimeMs: nowMs, Key: plain.Key, Value: plain.Value}
		if plain.EventTimeMs != nil {
			record.TimeMs = plain.GetEventTimeMs()
		}
		payloadBytes += len(record.Key) + len(record.Value)
		for _, header := range plain.GetHeaders() {
			record.Headers = append(record.Headers, batch.RecordHeader{Key: header.GetKey(), Value: header.Value})
			payloadBytes += len(header.GetKey()) + len(header.Value)
		}
		if int64(payloadBytes) > topic.Settings.MaxMessageBytes {
			return nil, tooLarge(topic, "the records take more than the limit")
		}
		builder.Add(record)
	}
	return builder.Finish(batch.Options{Producer: producer, Transactional: request.GetTransactionalId() != ""}), nil
}

func tooLarge(topic *metadata.Topic, what string) error {
	return errcode.New(errcode.TooLarge, "%s: topic %q has %s", what, topic.GetName(), topic.Settings.MessageLimit())
}

func (s *Writes) validate(ctx context.Context, topic *metadata.Topic, data []byte, nowMs int64) (header batch.Header, times batch.EventTimes, err error) {
	if int64(len(data)) > topic.Settings.MaxMessageBytes+batch.FramingBytes {
		return header, times, tooLarge(topic, fmt.Sprintf("the batch takes %d bytes", len(data)))
	}
	if header, err := batch.ParseHeader(data); err == nil && header.Codec() != batch.None {
		if s.inflating.Acquire(ctx, 1) != nil {
			return header, times, errTooBusy
		}
		defer s.inflating.Release(1)
	}
	header, times, err = batch.Validate(data, nowMs+min(topic.Settings.WatermarkToleranceMs, math.MaxInt64-nowMs))
	if errors.Is(err, batch.ErrTooLarge) {
		return header, times, errcode.New(errcode.TooLarge, "%v", err)
	} else if err != nil {
		return header, times, errcode.New(errcode.CorruptBatch, "%v", err)
	}
	return header, times, checkRecords(topic, header, data, nowMs)
}

func checkProducer(header batch.Header, request *api.ProduceRequest) error {
	_, knownAcks := api.Acks_name[int32(request.GetAcks())]
	switch {
	case !knownAcks:
		return errcode.New(errcode.Invalid, "unknown acks value %d", request.GetAcks())
	case request.GetRetryAgeMs() < 0:
		return errcode.New(errcode.Invalid, "retry_age_ms is negative")
	case header.Control():
		return errcode.New(errcode.Invalid, "a producer cannot write control batches")
	case header.Transactional() != (request.GetTransactionalId() != "") || (header.Transactional() && header.ProducerID < 0):
		return errcode.New(errcode.Invalid, "a write in a transaction has a transactional id, a producer id and a transactional batch")
	case header.ProducerID < 0:
		return nil
	case header.ProducerEpoch < 0 || header.BaseSequence < 0:
		return errcode.New(errcode.Invalid, "producer %d has a negative epoch or sequence", header.ProducerID)
	case !idempotent(request.GetAcks()):
		return errcode.New(errcode.Invalid, "only acks=all is idempotent: send no producer id with %s", request.GetAcks())
	}
	return nil
}
