package kafka

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/errcode"
)

// maxMessageBytes keeps an error's text well within a Kafka string.
const maxMessageBytes = 1000

// errorCodes has Kafka's code for each of the broker's, as a partition would report it.
var errorCodes = map[errcode.Code]*kerr.Error{
	// Clients retry this one, and take it that the write may have been made.
	errcode.OutcomeUnknown: kerr.RequestTimedOut,
	// They retry this one too, and know that it was not. THROTTLING_QUOTA_EXCEEDED is final for librdkafka's producer.
	errcode.GroupBehind: kerr.NotEnoughReplicas,

	errcode.Invalid:            kerr.InvalidRequest,
	errcode.NotLeader:          kerr.NotLeaderForPartition,
	errcode.Unavailable:        kerr.NotLeaderForPartition,
	errcode.UnknownTopic:       kerr.UnknownTopicOrPartition,
	errcode.UnknownPartition:   kerr.UnknownTopicOrPartition,
	errcode.TopicExists:        kerr.TopicAlreadyExists,
	errcode.OutOfRange:         kerr.OffsetOutOfRange,
	errcode.CorruptBatch:       kerr.CorruptMessage,
	errcode.TooLarge:           kerr.MessageTooLarge,
	errcode.OutOfOrderSequence: kerr.OutOfOrderSequenceNumber,
	errcode.UnknownProducer:    kerr.UnknownProducerID,
	errcode.ProducerFenced:     kerr.InvalidProducerEpoch,
	errcode.UnknownGroup:       kerr.GroupIDNotFound,
	errcode.DiskFull:           kerr.KafkaStorageError,
	errcode.DataDamaged:        kerr.CorruptMessage,
	errcode.InvalidConfig:      kerr.InvalidConfig,
	errcode.InvalidReplication: kerr.InvalidReplicationFactor,
	errcode.UnknownMember:      kerr.UnknownMemberID,
	errcode.MemberFenced:       kerr.FencedInstanceID,
	errcode.NotOwner:           kerr.IllegalGeneration,
	errcode.GroupInUse:         kerr.NonEmptyGroup,
	errcode.UnknownTransaction: kerr.InvalidProducerIDMapping,
	errcode.TransactionEnded:   kerr.InvalidTxnState,
	errcode.Held:               kerr.PolicyViolation,
	errcode.UnknownHold:        kerr.InvalidRequest,
	errcode.GroupProtected:     kerr.PolicyViolation,
	errcode.UnknownBroker:      kerr.BrokerNotAvailable,
	errcode.Unauthenticated:    kerr.SaslAuthenticationFailed,
	errcode.Denied:             kerr.ClusterAuthorizationFailed,
	errcode.UnknownUser:        kerr.ResourceNotFound,
	errcode.UnknownACL:         kerr.ResourceNotFound,
	errcode.UserExists:         kerr.DuplicateResource,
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
	if code, ok := errorCodes[errcode.CodeOf(err)]; ok {
		return code.Code
	}
	return errorCodes[errcode.OutcomeUnknown].Code
}

// errorMessage returns err's text for the responses that have room for it, or nil.
func errorMessage(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	return new(strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], ""))
}

// recode gives err another of Kafka's codes if it is one of the given codes.
func recode(err error, code *kerr.Error, codes ...errcode.Code) error {
	if _, final := errors.AsType[*refusal](err); err == nil || final {
		return err
	}
	if slices.Contains(codes, errcode.CodeOf(err)) {
		return &refusal{code, err.Error()}
	}
	return err
}
