package kafka

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/fault"
)

// maxMessageBytes keeps an error's text well within a Kafka string.
const maxMessageBytes = 1000

// faultCodes has Kafka's code for each fault, as a partition would report it.
var faultCodes = map[fault.Code]*kerr.Error{
	// Clients retry this one, and take it that the write may have been made.
	fault.OutcomeUnknown: kerr.RequestTimedOut,
	// They retry this one too, and know that it was not. THROTTLING_QUOTA_EXCEEDED is final for librdkafka's producer.
	fault.GroupBehind: kerr.NotEnoughReplicas,

	fault.Invalid:            kerr.InvalidRequest,
	fault.NotLeader:          kerr.NotLeaderForPartition,
	fault.Unavailable:        kerr.NotLeaderForPartition,
	fault.UnknownTopic:       kerr.UnknownTopicOrPartition,
	fault.UnknownPartition:   kerr.UnknownTopicOrPartition,
	fault.TopicExists:        kerr.TopicAlreadyExists,
	fault.OutOfRange:         kerr.OffsetOutOfRange,
	fault.CorruptBatch:       kerr.CorruptMessage,
	fault.TooLarge:           kerr.MessageTooLarge,
	fault.OutOfOrderSequence: kerr.OutOfOrderSequenceNumber,
	fault.UnknownProducer:    kerr.UnknownProducerID,
	fault.ProducerFenced:     kerr.InvalidProducerEpoch,
	fault.UnknownGroup:       kerr.GroupIDNotFound,
	fault.DiskFull:           kerr.KafkaStorageError,
	fault.DataDamaged:        kerr.CorruptMessage,
	fault.InvalidConfig:      kerr.InvalidConfig,
	fault.InvalidReplication: kerr.InvalidReplicationFactor,
	fault.UnknownMember:      kerr.UnknownMemberID,
	fault.MemberFenced:       kerr.FencedInstanceID,
	fault.NotOwner:           kerr.IllegalGeneration,
	fault.GroupInUse:         kerr.NonEmptyGroup,
	fault.UnknownTransaction: kerr.InvalidProducerIDMapping,
	fault.TransactionEnded:   kerr.InvalidTxnState,
	fault.Held:               kerr.PolicyViolation,
	fault.UnknownHold:        kerr.InvalidRequest,
	fault.GroupProtected:     kerr.PolicyViolation,
	fault.UnknownBroker:      kerr.BrokerNotAvailable,
	fault.Unauthenticated:    kerr.SaslAuthenticationFailed,
	fault.Denied:             kerr.ClusterAuthorizationFailed,
	fault.UnknownUser:        kerr.ResourceNotFound,
	fault.UnknownACL:         kerr.ResourceNotFound,
	fault.UserExists:         kerr.DuplicateResource,
}

// refusal is an error for which only Kafka has a code.
type refusal struct {
	code    *kerr.Error
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

// errorCode returns Kafka's code for err, or 0 for nil. An error that it does
// not know promises nothing, so it is reported as an unknown outcome.
func errorCode(err error) int16 {
	if err == nil {
		return 0
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.code.Code
	}
	if code, ok := faultCodes[fault.CodeOf(err)]; ok {
		return code.Code
	}
	return faultCodes[fault.OutcomeUnknown].Code
}

// errorMessage returns err's text for the responses that have room for it, or nil.
func errorMessage(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	return new(strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], ""))
}

// recode gives err another of Kafka's codes if it is one of the given faults.
func recode(err error, code *kerr.Error, faults ...fault.Code) error {
	if _, final := errors.AsType[*refusal](err); err == nil || final {
		return err
	}
	for _, f := range faults {
		if fault.CodeOf(err) == f {
			return &refusal{code, err.Error()}
		}
	}
	return err
}
