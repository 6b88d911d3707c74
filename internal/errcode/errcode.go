// Package errcode is the error that crosses a broker's boundaries: it carries a
// code that tells the caller what happened and whether a write was made.
package errcode

import (
	"errors"
	"fmt"
	"time"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Code is one of the API's error codes.
type Code = api.ErrorCode

// The API's error codes, by shorter names.
const (
	Invalid            = api.ErrorCode_ERROR_CODE_INVALID_ARGUMENT
	NotLeader          = api.ErrorCode_ERROR_CODE_NOT_LEADER
	Unavailable        = api.ErrorCode_ERROR_CODE_UNAVAILABLE
	OutcomeUnknown     = api.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN
	UnknownTopic       = api.ErrorCode_ERROR_CODE_UNKNOWN_TOPIC
	UnknownPartition   = api.ErrorCode_ERROR_CODE_UNKNOWN_PARTITION
	TopicExists        = api.ErrorCode_ERROR_CODE_TOPIC_EXISTS
	OutOfRange         = api.ErrorCode_ERROR_CODE_OFFSET_OUT_OF_RANGE
	CorruptBatch       = api.ErrorCode_ERROR_CODE_CORRUPT_BATCH
	TooLarge           = api.ErrorCode_ERROR_CODE_TOO_LARGE
	OutOfOrderSequence = api.ErrorCode_ERROR_CODE_OUT_OF_ORDER_SEQUENCE
	UnknownProducer    = api.ErrorCode_ERROR_CODE_UNKNOWN_PRODUCER
	ProducerFenced     = api.ErrorCode_ERROR_CODE_PRODUCER_FENCED
	UnknownGroup       = api.ErrorCode_ERROR_CODE_UNKNOWN_GROUP
	DiskFull           = api.ErrorCode_ERROR_CODE_DISK_FULL
	DataDamaged        = api.ErrorCode_ERROR_CODE_DATA_DAMAGED
	InvalidConfig      = api.ErrorCode_ERROR_CODE_INVALID_CONFIG
	InvalidReplication = api.ErrorCode_ERROR_CODE_INVALID_REPLICATION_FACTOR
	UnknownMember      = api.ErrorCode_ERROR_CODE_UNKNOWN_MEMBER
	MemberFenced       = api.ErrorCode_ERROR_CODE_MEMBER_FENCED
	NotOwner           = api.ErrorCode_ERROR_CODE_NOT_OWNER
	GroupInUse         = api.ErrorCode_ERROR_CODE_GROUP_IN_USE
	UnknownTransaction = api.ErrorCode_ERROR_CODE_UNKNOWN_TRANSACTION
	TransactionEnded   = api.ErrorCode_ERROR_CODE_TRANSACTION_ENDED
	UnknownBroker      = api.ErrorCode_ERROR_CODE_UNKNOWN_BROKER
	GroupBehind        = api.ErrorCode_ERROR_CODE_GROUP_BEHIND
	GroupProtected     = api.ErrorCode_ERROR_CODE_GROUP_PROTECTED
	Held               = api.ErrorCode_ERROR_CODE_HELD
	UnknownHold        = api.ErrorCode_ERROR_CODE_UNKNOWN_HOLD
	Unauthenticated    = api.ErrorCode_ERROR_CODE_UNAUTHENTICATED
	Denied             = api.ErrorCode_ERROR_CODE_PERMISSION_DENIED
	UnknownUser        = api.ErrorCode_ERROR_CODE_UNKNOWN_USER
	UserExists         = api.ErrorCode_ERROR_CODE_USER_EXISTS
	UnknownACL         = api.ErrorCode_ERROR_CODE_UNKNOWN_ACL
)

type codedError struct{ wire *api.Error }

func (e *codedError) Error() string { return e.wire.GetMessage() }

// New returns an error with a code.
func New(code Code, format string, args ...any) error {
	return &codedError{&api.Error{Code: code, Message: fmt.Sprintf(format, args...)}}
}

// OffsetOutOfRange says how requested relates to the offsets from start to end.
func OffsetOutOfRange(requested, start, end int64) error {
	message := fmt.Sprintf("offset %d is past the end of the log, which is %d", requested, end)
	if requested < start {
		message = fmt.Sprintf("offset %d is below the log start %d: up to %d records are gone", requested, start, start-requested)
	}
	return &codedError{&api.Error{
		Code:    OutOfRange,
		Message: message,
		Range:   &api.OffsetRange{Requested: requested, StartOffset: start, EndOffset: end},
	}}
}

// HeldBy refuses a removal. The topic may be empty, and untilMs is 0 for a hold with no end.
func HeldBy(topic, hold string, untilMs int64) error {
	subject, until := "the topic", "it is released"
	if topic != "" {
		subject = fmt.Sprintf("topic %q", topic)
	}
	if untilMs != 0 {
		until = time.UnixMilli(untilMs).UTC().Format(time.RFC3339)
	}
	return New(Held, "%s is under hold %q: nothing can be removed until %s", subject, hold, until)
}

// CodeOf returns err's code. An error without one promises nothing, so its outcome is unknown.
func CodeOf(err error) Code {
	if err == nil {
		return api.ErrorCode_ERROR_CODE_UNSPECIFIED
	}
	if coded, ok := errors.AsType[*codedError](err); ok {
		return coded.wire.GetCode()
	}
	return OutcomeUnknown
}

// ToProto returns err as it travels, or nil.
func ToProto(err error) *api.Error {
	if err == nil {
		return nil
	}
	wire := &api.Error{Code: CodeOf(err), Message: err.Error()}
	if coded, ok := errors.AsType[*codedError](err); ok {
		wire.Range, wire.Records, wire.InvalidRecords = coded.wire.GetRange(), coded.wire.GetRecords(), coded.wire.GetInvalidRecords()
	}
	return wire
}

// FromProto is the reverse of ToProto.
func FromProto(wire *api.Error) error {
	if wire == nil {
		return nil
	}
	return &codedError{wire}
}
