package grpcapi

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// authorize goes by the names in a request and looks nothing up, so a refusal does not tell what exists.
func authorize(c *access.Request, request proto.Message) error {
	switch r := request.(type) {
	case *api.ProduceRequest:
		return c.CheckProduce(r.GetTopic(), r.GetTransactionalId())
	case *api.FetchRequest:
		return c.Check(access.Read, access.Topic(r.GetTopic()))
	case *api.ListOffsetsRequest:
		return c.Check(access.Describe, access.Topic(r.GetTopic()))
	case *api.MetadataRequest:
		return checkNames(c, access.Describe, r.GetTopics())
	case *api.CreateTopicRequest:
		return c.CheckCreate(r.GetName(), r.GetConfig())
	case *api.AlterTopicRequest:
		return checkAlterTopic(c, r)
	case *api.DescribeConfigRequest:
		return c.Check(access.DescribeConfigs, ownerOf(r.GetScope()))
	case *api.AlterConfigRequest:
		return c.Check(access.AlterConfigs, ownerOf(r.GetScope()))
	case *api.DeleteTopicRequest:
		return c.CheckDelete(r.GetName())
	case *api.TrimPartitionRequest:
		return c.Check(access.Delete, access.Topic(r.GetTopic()))

	case *api.HeartbeatRequest:
		return cmp.Or(c.Check(access.Read, access.Group(r.GetGroup())), checkNames(c, access.Read, r.GetJoin().GetTopics()))
	case *api.LeaveGroupRequest:
		return c.Check(access.Read, access.Group(r.GetGroup()))
	case *api.CommitOffsetsRequest:
		err := cmp.Or(c.Check(access.Read, access.Group(r.GetGroup())), checkTopics(c, access.Read, r.GetOffsets()))
		if err == nil && r.GetTransaction() != nil {
			err = c.Check(access.Write, idOf(r.GetTransaction()))
		}
		return err
	case *api.FetchOffsetsRequest:
		// Silence about a topic that was asked for would send its reader back to the start.
		return cmp.Or(c.Check(access.Describe, access.Group(r.GetGroup())), checkNames(c, access.Describe, r.GetTopics()), checkTopics(c, access.Describe, r.GetPartitions()))
	case *api.DescribeGroupRequest:
		return c.Check(access.Describe, access.Group(r.GetGroup()))
	case *api.SeekGroupRequest:
		return checkSeek(c, r)
	case *api.DeleteGroupRequest:
		return c.Check(access.Delete, access.Group(r.GetGroup()))

	case *api.InitTransactionsRequest:
		return c.Check(access.Write, access.TransactionalID(r.GetTransactionalId()))
	case *api.AddPartitionsRequest:
		return cmp.Or(c.Check(access.Write, idOf(r.GetTransaction())), checkTopics(c, access.Write, r.GetPartitions()))
	case *api.EndTransactionRequest:
		return c.Check(access.Write, idOf(r.GetTransaction()))
	case *api.AbortTransactionRequest:
		return c.Check(access.All, idOf(r.GetTransaction()))
	case *api.DescribeTransactionRequest:
		return c.Check(access.Describe, access.TransactionalID(r.GetTransactionalId()))
	case *api.DescribeProducersRequest:
		return c.Check(access.Read, access.Topic(r.GetTopic()))

	case *api.ListGroupsRequest, *api.ListTransactionsRequest, *api.ListHoldsRequest, *api.ListMovesRequest:
		return nil // redact filters them
	case *api.ClusterStatusRequest, *api.DescribeDisksRequest, *api.DescribeQuorumRequest:
		return c.Check(access.Describe, access.Cluster)
	case *api.DecommissionBrokerRequest, *api.RebalanceRequest, *api.CancelMovesRequest, *api.ReassignPartitionsRequest, *api.ElectLeadersRequest:
		return c.Check(access.Alter, access.Cluster)
	default:
		return authorizeAdmin(c, request)
	}
}

// authorizeAdmin has the requests about users, ACLs, holds and backups.
func authorizeAdmin(c *access.Request, request proto.Message) error {
	switch request.(type) {
	case *api.ListUsersRequest, *api.DescribeAclsRequest:
		return c.CheckListAccess()
	}
	if err := c.Check(access.Alter, access.Cluster); err != nil {
		return err
	}
	switch r := request.(type) {
	case *api.CreateUserRequest, *api.SetPasswordRequest, *api.AlterCredentialRequest, *api.DeleteUserRequest,
		*api.GrantAclsRequest, *api.RevokeAclsRequest, *api.CreateAclsRequest, *api.DeleteAclsRequest:
		return nil
	case *api.AddHoldRequest, *api.ReleaseHoldRequest:
		if topic := r.(inTopic).GetTopic(); topic != "" {
			return c.Check(access.Describe, access.Topic(topic))
		}
		return c.CheckEveryTopic(access.Describe)
	// A backup and a restore name topics by id, and are whole or nothing.
	case *api.SurveyRequest, *api.ExportPartitionRequest, *api.ExportOffsetsRequest, *api.ReportBackupRequest:
		return cmp.Or(c.Check(access.Describe, access.Cluster), c.Check(access.DescribeConfigs, access.Cluster),
			c.CheckEveryTopic(access.Read, access.Describe, access.DescribeConfigs), c.CheckEveryGroup(access.Describe, access.DescribeConfigs))
	case *api.BeginRestoreRequest, *api.ImportPartitionRequest, *api.ImportOffsetsRequest, *api.FinishRestoreRequest, *api.AbandonRestoreRequest:
		return cmp.Or(c.Check(access.AlterConfigs, access.Cluster),
			c.CheckEveryTopic(access.Create, access.Write, access.Read), c.CheckEveryGroup(access.Read, access.AlterConfigs))
	default:
		// Whatever is added without a case.
		return cmp.Or(c.Check(access.All, access.Cluster), c.CheckEveryTopic(access.All), c.CheckEveryGroup(access.All))
	}
}

// checkSeek asks for a commit, and for the right to remove the group's offsets, which a mere reader lacks.
func checkSeek(c *access.Request, r *api.SeekGroupRequest) error {
	err := cmp.Or(c.Check(access.Delete, access.Group(r.GetGroup())), c.Check(access.Read, access.Group(r.GetGroup())))
	for _, offset := range r.GetOffsets() {
		if err == nil {
			err = c.CheckReset(r.GetGroup(), offset.GetTopic())
		}
	}
	return err
}

// checkAlterTopic asks what Kafka asks for each part of the change.
func checkAlterTopic(c *access.Request, r *api.AlterTopicRequest) error {
	if r.GetPartitions() == 0 && r.GetReplicationFactor() == 0 {
		return c.CheckConfigure(r.GetName(), r.GetConfig())
	}
	if err := c.Check(access.Alter, access.Topic(r.GetName())); err != nil || len(r.GetConfig()) == 0 {
		return err
	}
	return c.CheckConfigure(r.GetName(), r.GetConfig())
}

// authorizeFrozen also returns the caller with the ACLs that let the request in, by which to redact the response.
// Otherwise a revocation during the call could pass for an answer, such as that a group has no offsets.
func authorizeFrozen(c *access.Request, request proto.Message) (*access.Caller, error) {
	live := c.Caller
	c.Caller = live.Frozen()
	defer func() { c.Caller = live }()
	return c.Caller, authorize(c, request)
}

// authorizeResponse refuses a response that redact would make untrue: a member that
// is not told of a partition would hold it and never read it.
func authorizeResponse(c *access.Caller, response proto.Message) error {
	if r, ok := response.(*api.HeartbeatResponse); ok && len(visible(c, r.GetAssignments())) < len(r.GetAssignments()) {
		return errcode.New(errcode.Denied, "the member has partitions of a topic that this user may not see")
	}
	return nil
}

// redact takes out of a response the names that the caller may not see.
func redact(c *access.Caller, response proto.Message) {
	hidden := func(topic string) bool { return !c.Allows(access.Describe, access.Topic(topic)) }
	switch r := response.(type) {
	case *api.MetadataResponse:
		r.Topics = without(r.GetTopics(), func(t *api.Topic) bool { return hidden(t.GetName()) })
		for i, topic := range r.GetTopics() {
			r.Topics[i] = redactConfig(c, topic)
		}
	case *api.CreateTopicResponse:
		r.Topic = redactConfig(c, r.GetTopic())
	case *api.AlterTopicResponse:
		r.Topic = redactConfig(c, r.GetTopic())
	case *api.ListHoldsResponse:
		r.Holds = visible(c, r.GetHolds())
	case *api.ListMovesResponse:
		moves := visible(c, r.GetMoves())
		r.Moves, r.Total = moves, r.GetTotal()-int32(len(r.GetMoves())-len(moves))
	case *api.FetchOffsetsResponse:
		r.Offsets = visible(c, r.GetOffsets())
	case *api.ListGroupsResponse:
		r.Groups = without(r.GetGroups(), func(group string) bool { return !c.Allows(access.Describe, access.Group(group)) })
		r.Summaries = without(r.GetSummaries(), func(g *api.GroupSummary) bool { return !c.Allows(access.Describe, access.Group(g.GetGroup())) })
		// The figures of a whole group would tell of a hidden topic, and those of the rest would pass for the whole.
		for _, g := range r.GetSummaries() {
			if slices.ContainsFunc(g.GetTopics(), hidden) {
				g.Topics, g.State, g.Lag, g.Pace = without(g.GetTopics(), hidden), api.GroupState_GROUP_STATE_UNSPECIFIED, nil, nil
			}
		}
	case *api.DescribeGroupResponse:
		if slices.ContainsFunc(r.GetPartitions(), func(p *api.GroupPartition) bool { return hidden(p.GetTopic()) }) {
			r.State, r.Lag, r.Pace = api.GroupState_GROUP_STATE_UNSPECIFIED, nil, nil
		}
		r.Partitions, r.ProtectedBy = visible(c, r.GetPartitions()), without(r.GetProtectedBy(), hidden)
		for _, member := range r.GetMembers() {
			member.Topics = without(member.GetTopics(), hidden)
		}
	case *api.DescribeTransactionResponse:
		if status := r.GetStatus(); status != nil {
			status.Partitions = visible(c, status.GetPartitions())
		}
	case *api.ListTransactionsResponse:
		r.Transactions = without(r.GetTransactions(), func(t *api.TransactionStatus) bool { return !c.Allows(access.Describe, idOf(t.GetTransaction())) })
		for _, t := range r.GetTransactions() {
			t.Partitions = visible(c, t.GetPartitions())
		}
	}
}

func ownerOf(scope *api.ConfigScope) access.Resource {
	if group := scope.GetGroup(); group != "" {
		return access.Group(group)
	}
	return access.Cluster
}

// redactConfig leaves the limits that a producer must know.
func redactConfig(c *access.Caller, topic *api.Topic) *api.Topic {
	if topic == nil || c.Allows(access.DescribeConfigs, access.Topic(topic.GetName())) {
		return topic
	}
	return &api.Topic{
		Name: topic.GetName(), Id: topic.GetId(), Partitions: topic.GetPartitions(),
		MaxMessageBytes: topic.GetMaxMessageBytes(), MaxLag: topic.GetMaxLag(), ConfigHidden: true,
	}
}

func idOf(t *api.Transaction) access.Resource { return access.TransactionalID(t.GetTransactionalId()) }

type inTopic interface{ GetTopic() string }

func checkNames(c *access.Request, wanted access.Operation, topics []string) error {
	for _, topic := range topics {
		if err := c.Check(wanted, access.Topic(topic)); err != nil {
			return err
		}
	}
	return nil
}

func checkTopics[T inTopic](c *access.Request, wanted access.Operation, items []T) error {
	for _, item := range items {
		if err := c.Check(wanted, access.Topic(item.GetTopic())); err != nil {
			return err
		}
	}
	return nil
}

func visible[T inTopic](c *access.Caller, items []T) []T {
	return without(items, func(item T) bool { return !c.Allows(access.Describe, access.Topic(item.GetTopic())) })
}

// without copies, since a response may share its lists with the node's state.
func without[T any](items []T, hidden func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), hidden)
}
