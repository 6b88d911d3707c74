package access

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/acl"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Check returns nil, or a refusal: errcode.Denied, the error of [Caller.Valid], or
// errcode.Unavailable if this node may not have heard of a change.
func (r *Request) Check(wanted Operation, resource Resource) error {
	if i := slices.Index(r.resources[:], Resource{}); i >= 0 && !slices.Contains(r.resources[:i], resource) {
		r.resources[i] = resource
	}
	c := r.Caller
	rights := c.rights(resource)
	switch {
	case rights.Allowed().Has(wanted):
		// A node that is cut off serves records by the ACLs that it has. A change would wait for the cluster, and outlive them.
		if administers(wanted) && c.isUser() && !c.guard.users.CaughtUp() {
			return errStarting
		}
		return nil
	case rights.Denied.Has(wanted):
		return r.deny("is denied the " + wanted.String() + " permission on " + resource.String())
	}
	return r.deny("lacks the " + wanted.String() + " permission on " + resource.String())
}

func (r *Request) deny(reason string) error {
	c := r.Caller
	if err := c.Valid(); err != nil {
		return err
	}
	return c.guard.refuse(r, &r.denials, errcode.New(errcode.Denied, "user %q %s", c.Name(), reason))
}

// CheckEveryTopic is Check for a request that reaches topics without naming them. A denial on any name refuses it.
func (r *Request) CheckEveryTopic(wanted ...Operation) error {
	return r.checkEvery(acl.Topics, "topic", wanted)
}

// CheckEveryGroup is CheckEveryTopic for groups.
func (r *Request) CheckEveryGroup(wanted ...Operation) error {
	return r.checkEvery(acl.Groups, "group", wanted)
}

func (r *Request) checkEvery(kind api.ResourceKind, noun string, wanted []Operation) error {
	policy, err := r.Caller.policy()
	if policy == nil {
		return err
	}
	allowed := policy.OnEvery(r.Caller.client, kind)
	for _, operation := range wanted {
		if !allowed.Has(operation) {
			return r.deny("needs the " + operation.String() + " permission on every " + noun + ", with none denied")
		}
	}
	return nil
}

// CheckWatch is Check for the metrics and the console, which show every topic and group.
func (r *Request) CheckWatch() error {
	if err := r.Check(Describe, Cluster); err != nil {
		return err
	}
	return cmp.Or(r.CheckEveryTopic(Describe, DescribeConfigs), r.CheckEveryGroup(Describe))
}

// CheckListAccess is Check for listing users or ACLs. That takes Describe on the cluster, but a grant of read on it has never shown them.
func (r *Request) CheckListAccess() error {
	if err := r.Check(Describe, Cluster); err != nil || r.Caller.AllowsByBinding(Describe, Cluster) {
		return err
	}
	return r.Check(Alter, Cluster)
}

// CheckProduce is Check for a write, whose transactional id may be empty.
func (r *Request) CheckProduce(topic, transactionalID string) error {
	if err := r.Check(Write, Topic(topic)); err != nil || transactionalID == "" {
		return err
	}
	return r.Check(Write, TransactionalID(transactionalID))
}

// CheckProducer is Check for taking a producer id, which writing to any topic allows (KIP-679).
func (r *Request) CheckProducer() error {
	c := r.Caller
	policy, err := c.policy()
	if policy == nil || c.Allows(IdempotentWrite, Cluster) || policy.OnSome(c.client, Write, acl.Topics) {
		return err
	}
	return r.deny("lacks the write permission on any topic")
}

// CheckReset is Check for a topic whose offsets are moved or removed by one who may delete the
// group. That takes Read on the topic, but a grant of admin on the group asks only to see it.
func (r *Request) CheckReset(group, topic string) error {
	if r.Caller.rights(Group(group)).Granted.Has(Delete) && !r.Caller.rights(Topic(topic)).Denied.Has(Read) {
		return r.Check(Describe, Topic(topic))
	}
	return r.Check(Read, Topic(topic))
}

// CheckCreate is Check for creating a topic, which Create on the cluster allows too, as in Kafka even if the topic has a denial.
func (r *Request) CheckCreate(topic string, config map[string]string) error {
	resource := Topic(topic)
	if r.Caller.Allows(Create, Cluster) {
		resource = Cluster
	}
	if err := r.Check(Create, resource); err != nil {
		return err
	}
	return r.checkProtection(config)
}

// CheckDelete is Check for deleting a topic, which Delete on the cluster allows too.
func (r *Request) CheckDelete(topic string) error {
	if r.Caller.Allows(Delete, Cluster) {
		return r.Check(Delete, Cluster)
	}
	return r.Check(Delete, Topic(topic))
}

// CheckConfigure is Check for changing a topic's configs.
func (r *Request) CheckConfigure(topic string, config map[string]string) error {
	if err := r.Check(AlterConfigs, Topic(topic)); err != nil {
		return err
	}
	return r.checkProtection(config)
}

// checkProtection covers the groups that a config protects. That stops a group's deletion, so it must not be a stranger's.
func (r *Request) checkProtection(config map[string]string) error {
	// The service refuses a value that does not parse.
	parsed, _ := topicconfig.Parse(map[string]string{topicconfig.ProtectGroupsKey: config[topicconfig.ProtectGroupsKey]})
	for _, group := range parsed.ProtectedGroups() {
		if err := r.Check(Describe, Group(group)); err != nil {
			return err
		}
	}
	return nil
}
