package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

// Groups and transactional ids share the coordinators, so the kind of key does not change the answer.
const (
	groupKey       = 0
	transactionKey = 1
)

// electionWait is shared by a request's keys. franz-go fails a transaction whose coordinator is not found at the first try.
const electionWait = 3 * time.Second

func findCoordinator(ctx context.Context, c *call, request *kmsg.FindCoordinatorRequest, response *kmsg.FindCoordinatorResponse) {
	search := &coordinatorSearch{call: c, deadline: time.Now().Add(electionWait)}
	if request.Version < 4 { // before KIP-699, a request has one key
		found := search.locate(ctx, request.CoordinatorType, request.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
		return
	}
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, search.locate(ctx, request.CoordinatorType, key))
	}
}

// coordinatorSearch is a FindCoordinator request in progress.
type coordinatorSearch struct {
	*call
	deadline time.Time
	// reach is from the last time that this broker knew of no leader.
	reach *cluster.Reach
}

// find waits for an election, but not for a leader that this broker cannot see. That gets no error, since
// the client would ask here again. If it gets a wrong guess, it is told NOT_COORDINATOR there, and asks again.
func (c *coordinatorSearch) find(ctx context.Context, key string) (*statepb.Broker, error) {
	const lookAgain = 250 * time.Millisecond
	for until := time.Now(); ; until = time.Now().Add(lookAgain) {
		late := time.Now().After(c.deadline)
		broker, err := c.service.Groups.FindCoordinator(ctx, key, until)
		if errcode.CodeOf(err) != errcode.Unavailable || c.service.Metadata.View().Index() == 0 {
			return broker, err
		}
		if c.reach == nil || !late && c.reach.Coordinator(key) == nil {
			c.reach = c.service.Metadata.Catalog().Reach(ctx)
		}
		if broker := c.reach.Coordinator(key); broker != nil {
			return broker, nil
		}
		if late || ctx.Err() != nil {
			return nil, err
		}
	}
}

func (c *coordinatorSearch) locate(ctx context.Context, kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	failed := func(err error) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
	}
	if kind != groupKey && kind != transactionKey {
		return failed(refuse(kerr.InvalidRequest, "there are coordinators for groups and transactions, not for key type %d", kind))
	}
	check := c.checkGroup
	if kind == transactionKey {
		check = c.checkTransactionalID
	}
	if err := check(access.Describe, key); err != nil {
		return failed(recode(err, kerr.CoordinatorNotAvailable, errcode.Unavailable))
	}
	broker, err := c.find(ctx, key)
	if errors.Is(err, coordinator.ErrBadName) {
		return failed(err)
	} else if err != nil {
		return failed(refuse(kerr.CoordinatorNotAvailable, "%v", err))
	}
	host, port, ok := splitAddress(broker.GetKafkaAddress())
	if !ok {
		return failed(refuse(kerr.CoordinatorNotAvailable, "broker %d coordinates %q, and has no Kafka listener: start it with --kafka-listen", broker.GetId(), key))
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: broker.GetId(), Host: host, Port: port}
}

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
	{consumer.ErrFencedEpoch, kerr.FencedMemberEpoch},
	{consumer.ErrUnreleased, kerr.UnreleasedInstanceID},
	{consumer.ErrUnknownAssignor, kerr.UnsupportedAssignor},
	{consumer.ErrBadPattern, kerr.InvalidRegularExpression},
	{consumer.ErrFull, kerr.GroupMaxSizeReached},
	{consumer.ErrCrowded, kerr.GroupMaxSizeReached},
	{coordinator.ErrTopicReplaced, kerr.UnknownTopicID},
	{coordstate.ErrTooManyMembers, kerr.GroupMaxSizeReached},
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

// epochCode is commitCode for the versions that know of member epochs (KIP-848).
func epochCode(err error) int16 {
	switch {
	case errors.Is(err, consumer.ErrStaleEpoch):
		return kerr.StaleMemberEpoch.Code
	case errors.Is(err, coordstate.ErrNoGroup):
		return kerr.GroupIDNotFound.Code
	}
	return commitCode(err)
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
