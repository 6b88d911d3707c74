package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// coordinatorRefusals are finer than their error codes.
var coordinatorRefusals = []struct {
	err  error
	code *kerr.Error
}{
	{classic.ErrRebalancing, kerr.RebalanceInProgress},
	{classic.ErrMemberIDRequired, kerr.MemberIDRequired},
	{classic.ErrInconsistentProtocol, kerr.InconsistentGroupProtocol},
	{classic.ErrSessionTimeout, kerr.InvalidSessionTimeout},
	{classic.ErrFull, kerr.GroupMaxSizeReached},
	{coordstate.ErrStillEnding, kerr.ConcurrentTransactions},
	{coordinator.ErrSubscribed, kerr.GroupSubscribedToTopic},
	{coordinator.ErrTransactionTimeout, kerr.InvalidTransactionTimeout},
	{coordinator.ErrNotAttempted, kerr.OperationNotAttempted},
}

// coordinatorCode is errorCode as a coordinator would report it. After an unknown
// outcome clients find the coordinator and ask again, which every request here allows.
func coordinatorCode(err error) int16 {
	for _, r := range coordinatorRefusals {
		if errors.Is(err, r.err) {
			return r.code.Code
		}
	}
	err = recode(err, kerr.NotCoordinator, errcode.NotLeader)
	return errorCode(recode(err, kerr.CoordinatorNotAvailable, errcode.Unavailable, errcode.OutcomeUnknown))
}

func groupCode(err error) int16 {
	if errors.Is(err, coordinator.ErrBadName) {
		return kerr.InvalidGroupID.Code
	}
	return coordinatorCode(err)
}

// transactionCode is for the requests that gained PRODUCER_FENCED in some version (KIP-588).
func transactionCode(err error, knowsFenced bool) int16 {
	if knowsFenced {
		err = recode(err, kerr.ProducerFenced, errcode.ProducerFenced)
	}
	return coordinatorCode(err)
}

func memberOf(memberID string, instanceID *string, generation int32) *statepb.ClassicCaller {
	return &statepb.ClassicCaller{MemberId: memberID, StaticId: orEmpty(instanceID), Generation: generation}
}

func transactionOf(id string, producerID int64, epoch int16) *statepb.TransactionRef {
	return &statepb.TransactionRef{Id: id, ProducerId: producerID, Epoch: int32(epoch)}
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
