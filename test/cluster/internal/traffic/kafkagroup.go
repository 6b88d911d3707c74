package traffic

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	kafkaGroup = "invoicing"
	// kafkaSession is the least that a broker accepts.
	kafkaSession, kafkaHeartbeat = 6 * time.Second, 500 * time.Millisecond
	// kafkaRebalance is how long a rebalance waits for a member, and about how long a join to a silent broker takes to fail.
	kafkaRebalance = 2 * time.Second
	maxVisit       = 2 * time.Second
)

// membershipLost is what a member hears when the group has moved on without it.
var membershipLost = []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch}

// invoice is a member of Kafka's group that leaves only to rest.
func (a *actor) invoice() {
	for a.pace(retryPause) {
		ctx, stop := a.untilRest()
		a.consumeKafka(ctx)
		stop()
	}
}

// visit joins Kafka's group for a moment now and then, so that it keeps rebalancing. It
// stays away while progress is urgent, when each of the others needs a partition.
func (a *actor) visit() {
	unusual := func() bool { return !a.conductor.in(usual) }
	for a.pace(retryPause) {
		calm, stop := a.until(a.ctx, unusual)
		ctx, cancel := context.WithTimeout(calm, a.upTo(maxVisit))
		if !unusual() {
			a.consumeKafka(ctx)
		}
		cancel()
		wait.Sleep(calm, a.upTo(a.stretch(maxVisit, 4*maxVisit)))
		stop()
	}
}

// consumeKafka joins the group, reads at least once until ctx ends, and leaves.
func (a *actor) consumeKafka(ctx context.Context) {
	// The balancer is an eager one. Under a cooperative one, a member that was evicted
	// can keep its old position when it is given a partition back, and commit that.
	k, err := a.dialKafka(
		kgo.ConsumerGroup(kafkaGroup), kgo.ConsumeTopics(eventsTopic), kgo.Balancers(kgo.RoundRobinBalancer()),
		kgo.SessionTimeout(kafkaSession), kgo.HeartbeatInterval(kafkaHeartbeat), kgo.RebalanceTimeout(kafkaRebalance),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.WithContext(a.readers.ctx), // Or closing it would wait to leave the group.
	)
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.AllowRebalance() // Closing polls, which would hold up a leave for ever.
	defer k.close()
	for ctx.Err() == nil {
		if polls := a.pollKafka(ctx, k, history.Poll{Reader: a.name, Group: kafkaGroup}); len(polls) > 0 {
			a.commitKafka(k, polls)
		}
		k.AllowRebalance()
		wait.Sleep(ctx, a.upTo(a.stretch(4*retryPause, 2*maxUrgentPause)))
	}
	a.leaveKafka(k)
}

// commitKafka commits the offsets after some polls. It makes its own request, since franz-go's
// methods share a sync.Mutex with joining, under which virtual time would stand still.
func (a *actor) commitKafka(k *kafkaClient, polls []history.Poll) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = kafkaGroup
	request.MemberID, request.Generation = k.GroupMetadata()
	offsets := map[int32]int64{}
	for _, poll := range polls {
		offsets[poll.Partition.Number] = poll.Records[len(poll.Records)-1].Offset + 1
	}
	a.sendCommit(k, request, offsets, request.Generation)
}

// sendCommit tries until the coordinator accepts or refuses offsets in the events. The generation is that of history.KafkaCommit.
func (a *actor) sendCommit(k *kafkaClient, request *kmsg.OffsetCommitRequest, offsets map[int32]int64, generation int32) {
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: eventsTopic, TopicID: a.eventsID}}
	for number, offset := range offsets {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: number, Offset: offset, LeaderEpoch: -1})
	}
	_ = a.await("a commit", func() error { // It fails only at the end of the run.
		k.disconnected.Store(false)
		start := a.Recorder.Now()
		response, err := request.RequestWith(a.ctx, k)
		results := map[int32]error{}
		if err == nil {
			for _, topic := range response.Topics {
				for _, p := range topic.Partitions {
					results[p.Partition] = kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
		var retry error
		for number, offset := range offsets {
			result, answered := results[number]
			if !answered {
				result = cmp.Or(err, errors.New("the answer to a commit lacks a partition"))
			}
			a.noteKafka(result, membershipLost...)
			commit := history.KafkaCommit{
				Progress:   history.Progress{Span: a.Recorder.Since(start), Group: request.Group, Partition: events[number], Offset: offset},
				Generation: generation, Acknowledged: result == nil, Straggling: !answered || k.disconnected.Load(),
			}
			a.Recorder.With(func(h *history.History) { h.KafkaCommits = append(h.KafkaCommits, commit) })
			if !answered || kerr.IsRetriable(result) {
				retry = result
			}
		}
		return retry
	})
}

// leaveKafka goes on asking where franz-go gives up. A member that vanished would keep its
// partitions for a whole session, which with an election and a rebalance is more than progress may take.
func (a *actor) leaveKafka(k *kafkaClient) {
	if k.LeaveGroupContext(a.readers.ctx) == nil {
		return
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = kafkaGroup
	request.MemberID, _ = k.GroupMetadata()
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	_ = a.await("a member to leave", func() error { // It fails only at the end of the run.
		response, err := request.RequestWith(a.ctx, k)
		if err == nil && kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode)) {
			return kerr.ErrorForCode(response.ErrorCode)
		}
		return err
	})
}
