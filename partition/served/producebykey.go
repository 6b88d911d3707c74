package served

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// maxListedRecords keeps an error within the 8 KiB of trailers that gRPC's clients accept by default.
const maxListedRecords = 1000

// partitionWrite is the records of a request that go to one partition.
type partitionWrite struct {
	request *api.ProduceRequest
	// records are indexes into the whole request's.
	records  []int32
	response *api.ProduceResponse
	err      error
}

// produceByKey sends each record to its key's partition. Every batch is checked before
// any is sent, so that bad input writes nothing. After that each partition succeeds or fails by itself.
func (s *Writes) produceByKey(ctx context.Context, topic *metadata.Topic, request *api.ProduceRequest) (*api.ProduceResponse, error) {
	if err := checkByKey(request); err != nil {
		return nil, err
	}
	writes := splitByKey(topic, request)
	for _, w := range writes {
		data, err := s.encode(topic, w.request)
		if err == nil {
			_, _, err = s.validate(ctx, topic, data, s.Now().UnixMilli())
		}
		if err != nil {
			return nil, w.renumbered(err)
		}
		w.request.Batch, w.request.Records = data, nil
	}
	forward.Each(writes, func(_ int, w *partitionWrite) {
		w.response, w.err = s.produce(ctx, topic.GroupID(w.request.GetPartition()), w.request)
	})
	if err := failureOf(writes, len(request.GetRecords())); err != nil {
		return nil, err
	}
	positions := make([]*api.RecordPosition, len(request.GetRecords()))
	for _, w := range writes {
		for i, record := range w.records {
			positions[record] = &api.RecordPosition{Partition: w.request.GetPartition(), AppendTimeMs: w.response.GetAppendTimeMs()}
			if w.response.Offset != nil {
				positions[record].Offset = new(w.response.GetOffset() + int64(i))
			}
		}
	}
	return &api.ProduceResponse{Positions: positions}, nil
}

// renumbered gives the invalid records of an error their indexes in the whole request.
func (w *partitionWrite) renumbered(err error) error {
	wire := errcode.ToProto(err)
	for _, indexes := range [][]int32{wire.GetInvalidRecords().GetKeyless(), wire.GetInvalidRecords().GetOutOfTime()} {
		for i, index := range indexes {
			indexes[i] = w.records[index]
		}
	}
	return errcode.FromProto(wire)
}

func checkByKey(request *api.ProduceRequest) error {
	switch {
	case request.GetPartition() != 0:
		return errcode.New(errcode.Invalid, "set by_key or partition, not both")
	case len(request.GetBatch()) > 0 || len(request.GetRecords()) == 0:
		return errcode.New(errcode.Invalid, "by_key takes one or more plain records, and no batch: a batch is stored whole, in one partition")
	case request.GetSequence() != nil || request.GetTransactionalId() != "":
		return errcode.New(errcode.Invalid, "by_key cannot be idempotent or in a transaction, since a sequence counts the records of one partition: name the partition")
	}
	return nil
}

// splitByKey keeps the records' order within each partition. Those without a key stay together.
func splitByKey(topic *metadata.Topic, request *api.ProduceRequest) []*partitionWrite {
	count := len(topic.GetPartitions())
	keyless, byPartition := rand.Int32N(int32(count)), map[int32]*partitionWrite{}
	for i, record := range request.GetRecords() {
		partition := keyless
		if record.Key != nil {
			partition = batch.PartitionForKey(record.Key, count)
		}
		w := byPartition[partition]
		if w == nil {
			w = &partitionWrite{request: &api.ProduceRequest{Topic: topic.GetName(), TopicId: topic.GetId(), Partition: partition, Acks: request.GetAcks()}}
			byPartition[partition] = w
		}
		w.request.Records, w.records = append(w.request.Records, record), append(w.records, int32(i))
	}
	return slices.SortedFunc(maps.Values(byPartition), func(a, b *partitionWrite) int { return cmp.Compare(a.records[0], b.records[0]) })
}

// failureOf returns nil if every write was made. As for any call, only
// errcode.OutcomeUnknown leaves it open that something was written.
func failureOf(writes []*partitionWrite, total int) error {
	first := slices.IndexFunc(writes, func(w *partitionWrite) bool { return w.err != nil })
	if first < 0 {
		return nil
	}
	var refused, unknown []int32
	for _, w := range writes {
		if errcode.CodeOf(w.err) == errcode.OutcomeUnknown {
			unknown = append(unknown, w.records...)
		} else if w.err != nil {
			refused = append(refused, w.records...)
		}
	}
	cause := fmt.Errorf("partition %d: %w", writes[first].request.GetPartition(), writes[first].renumbered(writes[first].err))
	if len(refused) == total {
		return cause
	}
	failure := &api.Error{
		Code: errcode.OutcomeUnknown,
		Message: fmt.Sprintf("of %d records, %d were written, %d were not, and %d may have been: %v",
			total, total-len(refused)-len(unknown), len(refused), len(unknown), cause),
	}
	if len(refused)+len(unknown) <= maxListedRecords {
		slices.Sort(refused)
		slices.Sort(unknown)
		failure.Records = &api.FailedRecords{Refused: refused, Unknown: unknown}
	}
	return errcode.FromProto(failure)
}
