package grpcapi

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/errcode"
)

var statusCodes = map[errcode.Code]codes.Code{
	errcode.Invalid:            codes.InvalidArgument,
	errcode.NotLeader:          codes.Unavailable,
	errcode.Unavailable:        codes.Unavailable,
	errcode.UnknownTopic:       codes.NotFound,
	errcode.UnknownPartition:   codes.NotFound,
	errcode.TopicExists:        codes.AlreadyExists,
	errcode.OutOfRange:         codes.OutOfRange,
	errcode.CorruptBatch:       codes.InvalidArgument,
	errcode.TooLarge:           codes.InvalidArgument,
	errcode.OutOfOrderSequence: codes.FailedPrecondition,
	errcode.UnknownProducer:    codes.FailedPrecondition,
	errcode.ProducerFenced:     codes.FailedPrecondition,
	errcode.UnknownGroup:       codes.NotFound,
	errcode.UnknownBroker:      codes.NotFound,
	errcode.DiskFull:           codes.ResourceExhausted,
	errcode.DataDamaged:        codes.DataLoss,
	errcode.InvalidConfig:      codes.InvalidArgument,
	errcode.InvalidReplication: codes.InvalidArgument,
	errcode.UnknownMember:      codes.NotFound,
	errcode.MemberFenced:       codes.FailedPrecondition,
	errcode.NotOwner:           codes.FailedPrecondition,
	errcode.GroupInUse:         codes.FailedPrecondition,
	errcode.UnknownTransaction: codes.NotFound,
	errcode.TransactionEnded:   codes.FailedPrecondition,
	errcode.GroupBehind:        codes.ResourceExhausted,
	errcode.Held:               codes.FailedPrecondition,
	errcode.UnknownHold:        codes.NotFound,
	errcode.GroupProtected:     codes.FailedPrecondition,
	errcode.Unauthenticated:    codes.Unauthenticated,
	errcode.Denied:             codes.PermissionDenied,
	errcode.UnknownUser:        codes.NotFound,
	errcode.UserExists:         codes.AlreadyExists,
	errcode.UnknownACL:         codes.NotFound,
}

// toStatus gives err the nearest gRPC code, and puts the exact one in the details.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	wire := errcode.ToProto(err)
	code, ok := statusCodes[wire.GetCode()]
	if !ok {
		code = codes.Unknown
	}
	plain := status.New(code, wire.GetMessage())
	if detailed, err := plain.WithDetails(wire); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}
