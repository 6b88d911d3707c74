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

// coordinatorAPIs are those of groups, committed offsets and transactions.
var coordinatorAPIs = []handler{
	serve(0, 4, findCoordinator),
	serve(0, 9, joinGroup),
	serve(0, 5, syncGroup),
	serve(0, 4, heartbeat),
	serve(0, 5, leaveGroup),
	serve(2, 8, offsetCommit),
	serve(1, 8, offsetFetch),
	serve(0, 5, describeGroups),
	serve(0, 4, listGroups),
	serve(0, 2, deleteGroups),
	serve(0, 0, offsetDelete),
	serve(0, 4, initProducerID),
	serve(0, 3, addPartitionsToTxn),
	serve(0, 3, addOffsetsToTxn),
	serve(0, 3, txnOffsetCommit),
	serve(0, 3, endTxn),
}

// coordinatorRefusals are finer than their faults.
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

// transactionCode is for the requests that gained PRODUCER_FENCED in some version.
func transactionCode(err error, knowsFenced bool) int16 {
	if knowsFenced {
		err = recode(err, kerr.ProducerFenced, errcode.ProducerFenced)
	}
	return coordinatorCode(err)
}

func callerOf(memberID string, instanceID *string, generation int32) *statepb.ClassicCaller {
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
