package traffic

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// These have Kafka's consumer protocol (KIP-848). The second copies each record exactly once.
const consumerGroup, kafkaCopyGroup = "shipping", "packing"

// prepareConsumerGroup makes the groups' sessions so short that some faults evict a member.
func (w *Workload) prepareConsumerGroup(ctx context.Context) error {
	if w.OldBrokers {
		return nil
	}
	w.groups = append(w.groups, history.Group{Name: consumerGroup, Partitions: events}, history.Group{Name: kafkaCopyGroup, Partitions: events})
	w.Recorder.With(func(h *history.History) { h.ConsumerGroup, h.KafkaCopyGroup = consumerGroup, kafkaCopyGroup })
	_, err := w.patient.AlterConfig(ctx, client.ConfigChange{Config: map[string]string{
		"group.consumer.session.timeout.ms": "3000", "group.consumer.min.session.timeout.ms": "3000",
		"group.consumer.heartbeat.interval.ms": "500", "group.consumer.min.heartbeat.interval.ms": "500",
	}})
	return err
}

// startConsumerGroup starts a member of each group for each partition. Each leaves and joins again now and then.
func (w *Workload) startConsumerGroup() {
	for i := 0; i < len(events) && !w.OldBrokers; i++ {
		w.startClient(&w.members, history.Client{Name: fmt.Sprint("kafka-consumer", i), Role: history.Member, Group: consumerGroup}, w.patient, (*actor).ship)
		w.startClient(&w.members, history.Client{Name: fmt.Sprint("kafka-copier", i), Role: history.Member, Group: kafkaCopyGroup}, w.patient, (*actor).pack)
	}
}

// A shipper is one membership of a group. It makes the protocol's requests itself, so that
// the history has the epoch in which it got each partition, and reads its records over gRPC.
type shipper struct {
	*actor
	kafka *kafkaClient
	group string
	id    string
	epoch int32
	owned map[int32]*tenure
}

// A tenure is a member's ownership of one partition.
type tenure struct {
	sinceEpoch int32
	// next is history.NoOffset until the group's offset has been fetched.
	next int64
}

// ship commits what it has read.
func (a *actor) ship() {
	a.belong(consumerGroup, func(ctx context.Context, s *shipper, number int32) {
		if t := s.owned[number]; len(s.read(ctx, number)) > 0 {
			request := &kmsg.OffsetCommitRequest{Group: s.group, MemberID: s.id, Generation: s.epoch}
			s.sendCommit(s.kafka, request, map[int32]int64{number: t.next}, t.sinceEpoch)
		}
	})
}

// belong is one member of a group after another. Between heartbeats it works on each of its partitions.
func (a *actor) belong(group string, work func(ctx context.Context, s *shipper, number int32)) {
	k, err := a.dialKafka()
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.close()
	for a.pace(retryPause) {
		s := &shipper{actor: a, kafka: k, group: group, id: a.unique(), owned: map[int32]*tenure{}}
		membership, stop := a.stay(a.upTo(maxMembership))
		for membership.Err() == nil && s.heartbeat(membership) {
			for _, number := range slices.Sorted(maps.Keys(s.owned)) {
				work(membership, s, number)
			}
			wait.Sleep(membership, a.upTo(a.stretch(4*retryPause, 2*maxUrgentPause)))
		}
		s.leave()
		stop()
	}
}

// heartbeat reports whether the membership goes on. It says everything each time, so a lost answer needs no care.
func (s *shipper) heartbeat(ctx context.Context) bool {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.MemberEpoch = s.group, s.id, s.epoch
	request.RebalanceTimeoutMillis, request.Topics = int32(kafkaRebalance.Milliseconds()), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	request.SubscribedTopicRegex = new(eventsTopic[:3] + ".*")
	if len(s.owned) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: s.eventsID, Partitions: slices.Sorted(maps.Keys(s.owned))})
	}
	response, err := request.RequestWith(ctx, s.kafka)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		s.noteKafka(err, membershipLost...)
		if slices.Contains(membershipLost, err) {
			return false
		}
		// franz-go looks for the coordinator anew after other requests, but not after a heartbeat that it did not make itself.
		ctx, cancel := context.WithTimeout(ctx, hastyTimeout)
		defer cancel()
		_, _ = s.fetchOffset(ctx, 0)
		return true
	}
	var assigned []int32
	for _, topic := range response.Assignment.Topics {
		assigned = append(assigned, topic.Partitions...)
	}
	s.epoch = response.MemberEpoch
	maps.DeleteFunc(s.owned, func(number int32, _ *tenure) bool { return !slices.Contains(assigned, number) })
	for _, number := range assigned {
		if s.owned[number] == nil {
			s.owned[number] = &tenure{s.epoch, history.NoOffset}
		}
	}
	return true
}

// read returns what is new in a partition, and moves the member's position past it.
func (s *shipper) read(ctx context.Context, number int32) (records []history.Record) {
	ctx, cancel := context.WithTimeout(ctx, hastyTimeout)
	defer cancel()
	t := s.owned[number]
	if t.next == history.NoOffset {
		offset, err := s.fetchOffset(ctx, number)
		if err != nil {
			s.noteKafka(err, membershipLost...)
			return nil
		}
		t.next = max(offset, 0)
	}
	start := s.Recorder.Now()
	config := cursor{partition: events[number]}.config(client.AtOffset(t.next))
	config.StopAtEnd = true
	for batch, err := range s.client.ReadBatches(ctx, config) {
		if err != nil {
			s.note(err)
			break
		}
		poll := s.record(history.Poll{Span: history.Span{Start: start}, Group: s.group, Kafka: true}, batch)
		start, t.next, records = poll.End, batch.Next.Offset, append(records, poll.Records...)
	}
	return records
}

func (s *shipper) fetchOffset(ctx context.Context, number int32) (int64, error) {
	request := &kmsg.OffsetFetchRequest{RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{
		Group: s.group, MemberID: &s.id, MemberEpoch: s.epoch,
		Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: eventsTopic, TopicID: s.eventsID, Partitions: []int32{number}}},
	}}}
	response, err := request.RequestWith(ctx, s.kafka)
	if err == nil {
		err = kerr.ErrorForCode(response.Groups[0].ErrorCode)
	}
	if err != nil {
		return 0, err
	}
	partition := response.Groups[0].Topics[0].Partitions[0]
	return partition.Offset, kerr.ErrorForCode(partition.ErrorCode)
}

// leave goes on until it is answered, for the same reason as leaveKafka.
func (s *shipper) leave() {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.MemberEpoch = s.group, s.id, -1
	_ = s.await("a member to leave", func() error { // It fails only at the end of the run.
		response, err := request.RequestWith(s.ctx, s.kafka)
		if err == nil && kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode)) {
			return kerr.ErrorForCode(response.ErrorCode)
		}
		return err
	})
}
