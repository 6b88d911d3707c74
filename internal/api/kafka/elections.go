package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// The types of election (KIP-460).
const (
	preferredElection = 0
	uncleanElection   = 1
)

var errElectionNotNeeded = refuse(kerr.ElectionNotNeeded, "the partition needs no election")

// electionOutcome is what became of one partition.
type electionOutcome struct {
	metadata.TopicPartition
	err error
}

func electLeaders(ctx context.Context, c *call, request *kmsg.ElectLeadersRequest, response *kmsg.ElectLeadersResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	asked := &api.ElectLeadersRequest{All: request.Topics == nil}
	for _, t := range request.Topics {
		for _, partition := range t.Partitions {
			asked.Partitions = append(asked.Partitions, &api.TopicPartition{Topic: t.Topic, Partition: partition})
		}
	}
	var outcomes []electionOutcome
	err := c.checkCluster(access.Alter)
	switch {
	case err != nil:
	case request.ElectionType == preferredElection:
		outcomes, err = electPreferred(ctx, c, asked)
	case request.ElectionType == uncleanElection:
		outcomes, err = electUnclean(ctx, c, asked)
	default:
		err = refuse(kerr.InvalidRequest, "there is no election of type %d", request.ElectionType)
	}
	if err != nil {
		// Version 0 has no error of its own.
		var message *string
		response.ErrorCode, message = c.adminError(err)
		for _, p := range asked.GetPartitions() {
			addElection(response, p.GetTopic(), kmsg.ElectLeadersResponseTopicPartition{Partition: p.GetPartition(), ErrorCode: response.ErrorCode, ErrorMessage: message})
		}
	}
	for _, o := range outcomes {
		if code := errorCode(o.err); !asked.GetAll() || code != kerr.ElectionNotNeeded.Code {
			addElection(response, o.Topic, kmsg.ElectLeadersResponseTopicPartition{Partition: o.Partition, ErrorCode: code, ErrorMessage: errorMessage(o.err)})
		}
	}
}

func addElection(response *kmsg.ElectLeadersResponse, topic string, answer kmsg.ElectLeadersResponseTopicPartition) {
	if count := len(response.Topics); count == 0 || response.Topics[count-1].Topic != topic {
		response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: topic})
	}
	last := &response.Topics[len(response.Topics)-1]
	last.Partitions = append(last.Partitions, answer)
}

func electPreferred(ctx context.Context, c *call, asked *api.ElectLeadersRequest) (outcomes []electionOutcome, _ error) {
	held, err := c.service.Leaders.ElectLeaders(ctx, asked)
	for _, e := range held.GetElections() {
		outcome := electionOutcome{TopicPartition: metadata.TopicPartition{Topic: e.GetTopic(), Partition: e.GetPartition()}}
		if e.GetError() != nil {
			outcome.err = recode(errcode.FromProto(e.GetError()), kerr.PreferredLeaderNotAvailable, errcode.Unavailable, errcode.Invalid)
		} else if !e.GetElected() {
			outcome.err = errElectionNotNeeded
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, err
}

// electUnclean elects nobody. Raft elects whoever has every acknowledged record as soon as it can, and no other replica is eligible.
func electUnclean(ctx context.Context, c *call, asked *api.ElectLeadersRequest) (outcomes []electionOutcome, _ error) {
	view, err := c.service.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	judge := func(name string, partition int32) {
		topic, err := view.Find(name, "", partition)
		if err == nil {
			err = errElectionNotNeeded
			if _, led := c.service.Metadata.Host.LeaderOf(topic.GroupID(partition)); !led {
				err = refuse(kerr.EligibleLeadersNotAvailable, "a leader needs most of the replicas, so that no acknowledged record is lost: bring them back")
			}
		}
		outcomes = append(outcomes, electionOutcome{metadata.TopicPartition{Topic: name, Partition: partition}, err})
	}
	for _, p := range asked.GetPartitions() {
		judge(p.GetTopic(), p.GetPartition())
	}
	if asked.GetAll() {
		for _, topic := range view.Topics() {
			for i := range topic.GetPartitions() {
				judge(topic.GetName(), int32(i))
			}
		}
	}
	return outcomes, nil
}
