package client

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/status"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

var (
	// ErrOutcomeUnknown means that a write may or may not have been made.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrUnavailable means that the cluster could not serve the request in time:
	// it was out of reach, or had no leader or no majority.
	ErrUnavailable = errors.New("cluster unavailable")
	// ErrNoBroker comes with ErrUnavailable when no broker answered at all.
	ErrNoBroker = errors.New("no broker answered")
	// ErrInvalid means that a request or a setting can never work as it is.
	ErrInvalid = errors.New("invalid argument")
	// ErrTwoClusters comes with ErrInvalid when the addresses in [Config.Brokers] lead to different clusters.
	ErrTwoClusters = errors.New("two clusters")
	// ErrUnknownTopic means that a topic does not exist. A producer or a read
	// also gets it once its topic is deleted, even if another takes the name.
	ErrUnknownTopic = errors.New("unknown topic")
	// ErrUnknownPartition means that a topic has no partition of that number.
	ErrUnknownPartition = errors.New("unknown partition")
	// ErrUnknownGroup means that a group does not exist.
	ErrUnknownGroup = errors.New("unknown group")
	// ErrUnknownBroker means that the cluster has no broker with that id.
	ErrUnknownBroker = errors.New("unknown broker")
	// ErrTopicExists means that a topic's name is taken.
	ErrTopicExists = errors.New("topic exists")
	// ErrOutOfRange matches every [OutOfRangeError].
	ErrOutOfRange = errors.New("offset out of range")
	// ErrTooLarge means that a record or a request is over a size limit.
	ErrTooLarge = errors.New("too large")
	// ErrDamaged means that records fail their checksum or are malformed.
	ErrDamaged = errors.New("damaged records")
	// ErrDiskFull means that a broker has no room for the write.
	ErrDiskFull = errors.New("disk full")
	// ErrGroupBehind means that a write was held back, for a group that is protect.max.lag
	// behind, until the producer or its caller gave up. The text names the group.
	ErrGroupBehind = errors.New("a protected group is behind")
	// ErrGroupProtected means that a topic names the group in protect.groups. The text names the topic.
	ErrGroupProtected = errors.New("group protected")
	// ErrHeld means that a hold keeps a topic's records. The text names the hold.
	ErrHeld = errors.New("topic held")
	// ErrUnknownHold means that no hold of a name is in force.
	ErrUnknownHold = errors.New("unknown hold")
	// ErrUnauthenticated means that the cluster wants a login, and there was none or a wrong one.
	ErrUnauthenticated = errors.New("not logged in")
	// ErrDenied means that no ACL allows the request. The text names what is missing.
	ErrDenied = errors.New("permission denied")
	// ErrUnknownUser means that a user does not exist.
	ErrUnknownUser = errors.New("unknown user")
	// ErrUserExists means that a user's name is taken.
	ErrUserExists = errors.New("user exists")
	// ErrUnknownACL means that a user lacks an ACL that was to be revoked.
	ErrUnknownACL = errors.New("unknown ACL")
	// ErrStopped means that a producer with StopOnFailure has had a failure.
	ErrStopped = errors.New("producer stopped")
	// ErrClosed means that the client, the producer or the group was closed.
	ErrClosed = errors.New("closed")
	// ErrNotOwner means that a partition is not, or is no longer, the caller's in
	// its group. The owner reads on from the last commit.
	ErrNotOwner = errors.New("partition not owned")
	// ErrGroupInUse means that a group has members, or offsets in an open transaction.
	ErrGroupInUse = errors.New("group in use")
	// ErrFenced means that another process has taken a transactional id or a
	// static id. It is final for the producer or the member that gets it.
	ErrFenced = errors.New("fenced")
	// ErrAborted means that no part of a transaction took effect, or ever will.
	ErrAborted = errors.New("transaction aborted")
	// ErrTransactionEnded means that a request came after the end of its transaction.
	ErrTransactionEnded = errors.New("transaction ended")
	// ErrOpenTransaction means that a read could not reach its end, because a transaction
	// before it stayed open for the client's Timeout. The text names the transaction.
	ErrOpenTransaction = errors.New("open transaction")
	// ErrUnknownTransaction means that a transactional id has no such open transaction.
	ErrUnknownTransaction = errors.New("unknown transaction")
)

var sentinels = map[pb.ErrorCode]error{
	pb.ErrorCode_ERROR_CODE_INVALID_ARGUMENT:           ErrInvalid,
	pb.ErrorCode_ERROR_CODE_INVALID_CONFIG:             ErrInvalid,
	pb.ErrorCode_ERROR_CODE_INVALID_REPLICATION_FACTOR: ErrInvalid,
	pb.ErrorCode_ERROR_CODE_NOT_LEADER:                 ErrUnavailable,
	pb.ErrorCode_ERROR_CODE_UNAVAILABLE:                ErrUnavailable,
	pb.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN:            ErrOutcomeUnknown,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_TOPIC:              ErrUnknownTopic,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_PARTITION:          ErrUnknownPartition,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_BROKER:             ErrUnknownBroker,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_GROUP:              ErrUnknownGroup,
	pb.ErrorCode_ERROR_CODE_TOPIC_EXISTS:               ErrTopicExists,
	pb.ErrorCode_ERROR_CODE_OFFSET_OUT_OF_RANGE:        ErrOutOfRange,
	pb.ErrorCode_ERROR_CODE_TOO_LARGE:                  ErrTooLarge,
	pb.ErrorCode_ERROR_CODE_CORRUPT_BATCH:              ErrDamaged,
	pb.ErrorCode_ERROR_CODE_DATA_DAMAGED:               ErrDamaged,
	pb.ErrorCode_ERROR_CODE_DISK_FULL:                  ErrDiskFull,
	pb.ErrorCode_ERROR_CODE_NOT_OWNER:                  ErrNotOwner,
	pb.ErrorCode_ERROR_CODE_GROUP_IN_USE:               ErrGroupInUse,
	pb.ErrorCode_ERROR_CODE_GROUP_BEHIND:               ErrGroupBehind,
	pb.ErrorCode_ERROR_CODE_GROUP_PROTECTED:            ErrGroupProtected,
	pb.ErrorCode_ERROR_CODE_HELD:                       ErrHeld,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_HOLD:               ErrUnknownHold,
	pb.ErrorCode_ERROR_CODE_MEMBER_FENCED:              ErrFenced,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_TRANSACTION:        ErrUnknownTransaction,
	pb.ErrorCode_ERROR_CODE_TRANSACTION_ENDED:          ErrTransactionEnded,
	pb.ErrorCode_ERROR_CODE_UNAUTHENTICATED:            ErrUnauthenticated,
	pb.ErrorCode_ERROR_CODE_PERMISSION_DENIED:          ErrDenied,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_USER:               ErrUnknownUser,
	pb.ErrorCode_ERROR_CODE_USER_EXISTS:                ErrUserExists,
	pb.ErrorCode_ERROR_CODE_UNKNOWN_ACL:                ErrUnknownACL,
	// A timeout fences an epoch too. Only EndTransaction can tell that the id is lost.
	pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED: ErrTransactionEnded,
}

var errClientClosed = failure("the client is closed", ErrClosed)

// OutOfRangeError reports an offset that a partition does not hold.
type OutOfRangeError struct {
	Topic     string
	Partition int32
	Offset    int64
	// The partition holds the offsets from StartOffset up to, and not including, EndOffset.
	StartOffset, EndOffset int64
}

// Lost returns how many offsets were removed between Offset and the start of the partition.
// Some may have held no record, such as a transaction's marker. It is 0 when Offset is past the end.
func (e *OutOfRangeError) Lost() int64 { return max(e.StartOffset-e.Offset, 0) }

func (e *OutOfRangeError) Error() string {
	where := fmt.Sprintf("offset %d of topic %q partition %d", e.Offset, e.Topic, e.Partition)
	switch lost := e.Lost(); lost {
	case 0:
		return fmt.Sprintf("%s is past the end, which is %d", where, e.EndOffset)
	case 1:
		return fmt.Sprintf("%s is before the start, which is %d: up to 1 record is gone", where, e.StartOffset)
	default:
		return fmt.Sprintf("%s is before the start, which is %d: up to %d records are gone", where, e.StartOffset, lost)
	}
}

func (e *OutOfRangeError) Unwrap() error { return ErrOutOfRange }

// brokerError is a broker's own account of a failure, as opposed to the network's.
type brokerError struct{ detail *pb.Error }

func (e *brokerError) Error() string {
	if e.detail.GetMessage() == "" {
		return "the broker answered " + e.detail.GetCode().String()
	}
	return e.detail.GetMessage()
}

func (e *brokerError) Unwrap() error { return sentinels[e.detail.GetCode()] }

// codeOf returns the broker's code for err, or the zero code if no broker reported it.
func codeOf(err error) pb.ErrorCode {
	if e, ok := errors.AsType[*brokerError](err); ok {
		return e.detail.GetCode()
	}
	return pb.ErrorCode_ERROR_CODE_UNSPECIFIED
}

// fromStatus returns the brokerError in a gRPC error, or else err itself.
func fromStatus(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if e, ok := detail.(*pb.Error); ok {
			return &brokerError{e}
		}
	}
	return err
}

// transient reports whether a broker's error can pass by itself.
func transient(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown)
}

// forbidden reports whether the caller's login or ACLs were refused, which only an admin can change.
func forbidden(err error) bool {
	return errors.Is(err, ErrUnauthenticated) || errors.Is(err, ErrDenied)
}

// notFound reports whether a broker did not know a topic or a partition. That
// may only mean that it has yet to hear of it.
func notFound(err error) bool {
	return errors.Is(err, ErrUnknownTopic) || errors.Is(err, ErrUnknownPartition)
}

// failure returns an error that says only message, and matches each of kinds.
func failure(message string, kinds ...error) error {
	return fmt.Errorf("%s%.0w", message, errors.Join(kinds...))
}

func invalid(format string, args ...any) error {
	return failure(fmt.Sprintf(format, args...), ErrInvalid)
}

func unknownOutcome(cause error) error {
	return failure("the write may or may not have been made: "+cause.Error(), ErrOutcomeUnknown, cause)
}

// abortedError matches ErrAborted and its cause, except for ErrOutcomeUnknown:
// an abort settles every write that was in doubt.
type abortedError struct{ cause error }

func (e *abortedError) Error() string { return "the transaction was aborted: " + e.cause.Error() }

func (e *abortedError) Is(target error) bool {
	return target == ErrAborted || (target != ErrOutcomeUnknown && errors.Is(e.cause, target))
}

func (e *abortedError) As(target any) bool { return errors.As(e.cause, target) }

func topicDeleted(topic string) error {
	return failure(fmt.Sprintf("topic %q was deleted while it was in use", topic), ErrUnknownTopic)
}

func noSuchPartition(topic string, partition int32, count int) error {
	return failure(fmt.Sprintf("topic %q has no partition %d; its partitions are 0 to %d", topic, partition, count-1), ErrUnknownPartition)
}

func (tp TopicPartition) wrap(err error) error {
	return fmt.Errorf("topic %q partition %d: %w", tp.Topic, tp.Partition, err)
}

// asOutOfRange returns the range that a broker reported with err, or nil.
func asOutOfRange(err error, tp TopicPartition) *OutOfRangeError {
	e, ok := errors.AsType[*brokerError](err)
	if !ok || !errors.Is(e, ErrOutOfRange) || e.detail.GetRange() == nil {
		return nil
	}
	r := e.detail.GetRange()
	return &OutOfRangeError{tp.Topic, tp.Partition, r.GetRequested(), r.GetStartOffset(), r.GetEndOffset()}
}
