package kafka

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// authorizer returns the chain's first step for an API. Its error closes the connection.
func authorizer(key kmsg.Key, caller *access.Caller) func() error {
	if apis[key.Int16()].checksItems {
		return caller.Valid
	}
	return nil
}

// denial gives a refusal Kafka's code. That of a node which may be behind stays one that clients retry.
func denial(err error, code *kerr.Error) error {
	return recode(err, code, errcode.Denied, errcode.Unauthenticated)
}

func (c *call) checkTopic(wanted access.Operation, name string) error {
	return denial(c.Check(wanted, access.Topic(name)), kerr.TopicAuthorizationFailed)
}

func (c *call) checkGroup(wanted access.Operation, name string) error {
	return denial(c.Check(wanted, access.Group(name)), kerr.GroupAuthorizationFailed)
}

func (c *call) checkTransactionalID(wanted access.Operation, id string) error {
	return denial(c.Check(wanted, access.TransactionalID(id)), kerr.TransactionalIDAuthorizationFailed)
}

func (c *call) checkCluster(wanted access.Operation) error {
	return denial(c.Check(wanted, access.Cluster), kerr.ClusterAuthorizationFailed)
}

func (c *call) checkCreate(topic string, config map[string]string) error {
	return denial(c.CheckCreate(topic, config), kerr.TopicAuthorizationFailed)
}

func (c *call) checkConfigure(topic string, config map[string]string) error {
	return denial(c.CheckConfigure(topic, config), kerr.TopicAuthorizationFailed)
}

func (c *call) checkProduce(topic, transactionalID string) error {
	err := c.CheckProduce(topic, transactionalID)
	if err != nil && c.Caller.Allows(access.Write, access.Topic(topic)) {
		return denial(err, kerr.TransactionalIDAuthorizationFailed)
	}
	return denial(err, kerr.TopicAuthorizationFailed)
}

// authorizedOperations is the field of KIP-430, which has its lowest value unless the request asks for it.
func (c *call) authorizedOperations(asked bool, r access.Resource) int32 {
	if !asked {
		return math.MinInt32
	}
	return c.Caller.Operations(r)
}

// clusterOperations is authorizedOperations for the cluster, of which only one who may describe it is told.
func (c *call) clusterOperations(asked bool) int32 {
	if asked && !c.Caller.Allows(access.Describe, access.Cluster) {
		return 0
	}
	return c.authorizedOperations(asked, access.Cluster)
}

// addOperations completes a Metadata response. A topic that does not exist yet has operations too.
func (c *call) addOperations(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
	response.AuthorizedOperations = c.clusterOperations(request.IncludeClusterAuthorizedOperations)
	for i, t := range response.Topics {
		named := orEmpty(t.Topic) != "" && t.ErrorCode != kerr.TopicAuthorizationFailed.Code
		response.Topics[i].AuthorizedOperations = c.authorizedOperations(request.IncludeTopicAuthorizedOperations && named, access.Topic(orEmpty(t.Topic)))
	}
}

// screened is a request's items, less those that are refused.
type screened[Item any] struct {
	allowed  []Item
	refusals []error
}

func (s *screened[Item]) add(item Item, refusal error) {
	s.refusals = append(s.refusals, refusal)
	if refusal == nil {
		s.allowed = append(s.allowed, item)
	}
}

// merge takes the outcomes of the allowed items, and returns those of all.
func (s *screened[Item]) merge(outcomes []error) []error {
	for i, refusal := range s.refusals {
		if refusal == nil {
			s.refusals[i], outcomes = outcomes[0], outcomes[1:]
		}
	}
	return s.refusals
}
