package kafka

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/partition/served"
	"github.com/millpond-log/millpond/replication"
)

// maxRecordErrors bounds the records that one Produce response names. A few compressed bytes can hold thousands.
const maxRecordErrors = 5000

// recordErrors names the records for which a batch was refused (KIP-467), if there is room for them.
// A client fails the others of the batch too, but does not call them invalid.
func recordErrors(err error, room int) (named []kmsg.ProduceResponseTopicPartitionErrorRecord) {
	invalid := errcode.ToProto(err).GetInvalidRecords()
	if len(invalid.GetKeyless())+len(invalid.GetOutOfTime()) > room {
		return nil
	}
	name := func(indexes []int32, cause string) {
		for _, index := range indexes {
			named = append(named, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: index, ErrorMessage: &cause})
		}
	}
	name(invalid.GetKeyless(), "the record has no key")
	name(invalid.GetOutOfTime(), "the timestamp is out of range")
	slices.SortFunc(named, func(a, b kmsg.ProduceResponseTopicPartitionErrorRecord) int {
		return cmp.Compare(a.RelativeOffset, b.RelativeOffset)
	})
	return named
}

// produceError gives a batch's failure the code that Produce has for it.
func produceError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, served.ErrStalled) || errors.Is(err, replication.ErrTooFewInSync):
		return refuse(kerr.NotEnoughReplicas, "%v", err)
	case errors.Is(err, replication.ErrTooFewCopies):
		return refuse(kerr.NotEnoughReplicasAfterAppend, "%v", err)
	case len(errcode.ToProto(err).GetInvalidRecords().GetOutOfTime()) > 0:
		return refuse(kerr.InvalidTimestamp, "%v", err)
	}
	return recode(err, kerr.InvalidRecord, errcode.Invalid)
}
