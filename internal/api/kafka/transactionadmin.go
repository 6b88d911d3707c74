package kafka

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// maxIDPatternBytes bounds the work of matching every id.
	maxIDPatternBytes = 1024
	// maxDescribedProducers ends a response. It is twice what a partition can remember, and takes about 20 MiB to build.
	maxDescribedProducers = 200_000
	// noStart is the start time of no transaction.
	noStart = -1
)

// transactionStates has Kafka's name for each state. It has two more, which a filter may name and no id is ever in.
var (
	transactionStates = map[api.TransactionState]string{
		api.TransactionState_TRANSACTION_STATE_EMPTY:      "Empty",
		api.TransactionState_TRANSACTION_STATE_OPEN:       "Ongoing",
		api.TransactionState_TRANSACTION_STATE_COMMITTING: "PrepareCommit",
		api.TransactionState_TRANSACTION_STATE_ABORTING:   "PrepareAbort",
		api.TransactionState_TRANSACTION_STATE_COMMITTED:  "CompleteCommit",
		api.TransactionState_TRANSACTION_STATE_ABORTED:    "CompleteAbort",
	}
	unusedTransactionStates = []string{"Dead", "PrepareEpochFence"}
)

// isEnding says that the partitions still know a transaction by the producer id that it had, which an epoch's overflow changes.
func isEnding(state api.TransactionState) bool {
	return state == api.TransactionState_TRANSACTION_STATE_COMMITTING || state == api.TransactionState_TRANSACTION_STATE_ABORTING
}

func listTransactions(ctx context.Context, c *call, request *kmsg.ListTransactionsRequest, response *kmsg.ListTransactionsResponse) {
	filter, err := newTransactionFilter(request)
	if err != nil {
		response.ErrorCode = errorCode(err)
		return
	}
	all, now, err := c.service.Transactions.LocalTransactions(ctx)
	if err != nil {
		// The one error after which clients ask the same broker again.
		response.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		return
	}
	response.UnknownStateFilters = filter.unknownStates
	for _, standing := range all {
		if ctx.Err() != nil {
			return
		}
		listed := listingOf(standing)
		if c.Caller.Allows(access.Describe, access.TransactionalID(listed.TransactionalID)) && filter.passes(listed, now.UnixMilli()-cmp.Or(standing.StartedMs, noStart)) {
			response.TransactionStates = append(response.TransactionStates, listed)
		}
	}
	slices.SortFunc(response.TransactionStates, func(a, b kmsg.ListTransactionsResponseTransactionState) int {
		return cmp.Compare(a.TransactionalID, b.TransactionalID)
	})
}

func listingOf(s coordstate.Standing) kmsg.ListTransactionsResponseTransactionState {
	ref := s.Current
	if isEnding(s.State) {
		ref = s.Transaction
	}
	return kmsg.ListTransactionsResponseTransactionState{TransactionalID: ref.GetId(), ProducerID: ref.GetProducerId(), TransactionState: transactionStates[s.State]}
}

// transactionFilter is what ListTransactions asks for. An empty part lets everything pass.
type transactionFilter struct {
	states        map[string]bool
	unknownStates []string
	producers     map[int64]bool
	// olderThanMs is KIP-994's, and negative for any age. id is KIP-1152's.
	olderThanMs int64
	id          *regexp.Regexp
}

func newTransactionFilter(request *kmsg.ListTransactionsRequest) (transactionFilter, error) {
	f := transactionFilter{states: map[string]bool{}, producers: map[int64]bool{}, olderThanMs: request.DurationFilterMillis}
	for _, state := range request.StateFilters {
		if !f.states[state] && !isTransactionState(state) {
			f.unknownStates = append(f.unknownStates, state)
		}
		f.states[state] = true
	}
	for _, id := range request.ProducerIDFilters {
		f.producers[id] = true
	}
	pattern := orEmpty(request.TransactionalIDPattern)
	if pattern == "" {
		return f, nil
	} else if len(pattern) > maxIDPatternBytes {
		return f, refuse(kerr.InvalidRegularExpression, "a pattern has at most %d bytes", maxIDPatternBytes)
	}
	var err error
	if f.id, err = regexp.Compile(pattern); err != nil {
		return f, refuse(kerr.InvalidRegularExpression, "%v", err)
	}
	f.id.Longest()
	return f, nil
}

func isTransactionState(name string) bool {
	for _, known := range transactionStates {
		if name == known {
			return true
		}
	}
	return slices.Contains(unusedTransactionStates, name)
}

func (f transactionFilter) passes(t kmsg.ListTransactionsResponseTransactionState, ageMs int64) bool {
	return (len(f.states) == 0 || f.states[t.TransactionState]) &&
		(len(f.producers) == 0 || f.producers[t.ProducerID]) &&
		(f.olderThanMs < 0 || ageMs > f.olderThanMs) &&
		(f.id == nil || f.id.FindString(t.TransactionalID) == t.TransactionalID) // the whole id must match
}

func describeTransactions(ctx context.Context, c *call, request *kmsg.DescribeTransactionsRequest, response *kmsg.DescribeTransactionsResponse) {
	for _, id := range distinct(request.TransactionalIDs, func(id string) string { return id }) {
		var described *api.DescribeTransactionResponse
		err := c.checkTransactionalID(access.Describe, id)
		if err == nil {
			described, err = c.service.Transactions.DescribeLocalTransaction(ctx, id)
		}
		answer := kmsg.DescribeTransactionsResponseTransactionState{
			TransactionalID: id, ErrorCode: coordinatorCode(recode(err, kerr.TransactionalIDNotFound, errcode.UnknownTransaction)),
		}
		if err == nil {
			c.describeTransaction(&answer, described)
		}
		response.TransactionStates = append(response.TransactionStates, answer)
	}
}

func (c *call) describeTransaction(answer *kmsg.DescribeTransactionsResponseTransactionState, described *api.DescribeTransactionResponse) {
	status, ref := described.GetStatus(), described.GetCurrent()
	if isEnding(status.GetState()) && ref.GetProducerId() != status.GetTransaction().GetProducerId() {
		ref = status.GetTransaction()
	}
	answer.State, answer.ProducerID, answer.ProducerEpoch = transactionStates[status.GetState()], ref.GetProducerId(), int16(ref.GetEpoch())
	answer.TimeoutMillis, answer.StartTimestamp = int32(status.GetTimeoutMs()), cmp.Or(status.GetStartedMs(), noStart)
	for _, p := range status.GetPartitions() { // those of a topic are together
		if c.HidesTopic(p.GetTopic()) {
			continue
		}
		if len(answer.Topics) == 0 || answer.Topics[len(answer.Topics)-1].Topic != p.GetTopic() {
			answer.Topics = append(answer.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.GetTopic()})
		}
		topic := &answer.Topics[len(answer.Topics)-1]
		topic.Partitions = append(topic.Partitions, p.GetPartition())
	}
}

// describeProducers asks each partition's leader, wherever that is, since Kafka's tool also sends it to followers.
func describeProducers(ctx context.Context, c *call, request *kmsg.DescribeProducersRequest, response *kmsg.DescribeProducersResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	catalog, described := c.service.Metadata.Catalog(), 0
	for _, t := range request.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		refusal := cmp.Or(recode(metadata.CheckName(t.Topic), kerr.InvalidTopicException, errcode.Invalid), c.checkTopic(access.Read, t.Topic))
		for _, number := range t.Partitions {
			var found *api.DescribeProducersResponse
			err := refusal
			if err == nil {
				_, err = catalog.Find(ctx, t.Topic, number)
			}
			if err == nil && described >= maxDescribedProducers {
				// Clients ask again for just the partitions that get this error.
				err = refuse(kerr.NotLeaderForPartition, "the response is full with %d producers: ask for fewer partitions", described)
			} else if err == nil {
				found, err = c.service.Reads.DescribeProducers(ctx, &api.DescribeProducersRequest{Topic: t.Topic, Partition: number})
			}
			described += len(found.GetProducers())
			topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: number, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), ActiveProducers: activeProducers(found.GetProducers()),
			})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func activeProducers(producers []*api.ProducerStatus) []kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	active := make([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, len(producers))
	for i, p := range producers {
		// Markers are ordered by their serials, so no coordinator epoch is kept.
		active[i] = kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.GetProducerId(), ProducerEpoch: p.GetEpoch(), LastSequence: p.GetLastSequence(), LastTimestamp: p.GetActiveMs(),
			CoordinatorEpoch: -1, CurrentTxnStartOffset: -1,
		}
		if p.OpenOffset != nil {
			active[i].CurrentTxnStartOffset = p.GetOpenOffset()
		}
	}
	return active
}

// writeTxnMarkers serves an operator's abort. It writes no marker itself: the coordinator aborts the whole transaction.
func writeTxnMarkers(ctx context.Context, c *call, request *kmsg.WriteTxnMarkersRequest, response *kmsg.WriteTxnMarkersResponse) {
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	var refusal error
	if c.Caller.Allows(access.ClusterAction, access.Cluster) {
		refusal = c.checkCluster(access.ClusterAction) // a node that has not caught up still refuses
	} else {
		refusal = c.checkCluster(access.Alter)
	}
	for _, marker := range request.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		aborted := false
		for _, t := range marker.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, number := range t.Partitions {
				err := refusal
				if err == nil && !aborted {
					aborted, err = c.abortIn(ctx, marker, t.Topic, number)
				}
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: number, ErrorCode: errorCode(err)})
			}
			answer.Topics = append(answer.Topics, topic)
		}
		response.Markers = append(response.Markers, answer)
	}
}

// abortIn aborts the transaction that a producer has open in a partition. As in Kafka, it is no error if there is none.
func (c *call) abortIn(ctx context.Context, marker kmsg.WriteTxnMarkersRequestMarker, topic string, number int32) (aborted bool, _ error) {
	if marker.Committed {
		return false, refuse(kerr.InvalidRequest, "only its producer can commit a transaction")
	}
	found, err := c.service.Reads.DescribeProducers(ctx, &api.DescribeProducersRequest{Topic: topic, Partition: number, ProducerId: &marker.ProducerID})
	if err != nil || len(found.GetProducers()) == 0 {
		return false, err
	}
	switch p, epoch := found.GetProducers()[0], int32(marker.ProducerEpoch); {
	case epoch < p.GetEpoch(), epoch > p.GetEpoch() && p.OpenOffset != nil:
		return false, refuse(kerr.InvalidProducerEpoch, "producer %d has epoch %d in the partition", p.GetProducerId(), p.GetEpoch())
	case p.OpenOffset == nil:
		return false, nil
	default:
		err = c.service.Transactions.AbortProducer(ctx, p.GetProducerId(), epoch)
		return err == nil, err
	}
}
