package acl

import (
	"fmt"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// The kinds of resource that Millpond has.
const (
	Topics           = api.ResourceKind_RESOURCE_KIND_TOPIC
	Groups           = api.ResourceKind_RESOURCE_KIND_GROUP
	TransactionalIDs = api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID
	Cluster          = api.ResourceKind_RESOURCE_KIND_CLUSTER
)

// ClusterName is the only name that a resource of the kind Cluster has.
const ClusterName = "kafka-cluster"

// Resource is something that ACLs protect. It need not exist.
type Resource struct {
	Kind api.ResourceKind
	Name string
}

func (r Resource) String() string {
	switch r.Kind {
	case Topics:
		return fmt.Sprintf("topic %.300q", r.Name)
	case Groups:
		return fmt.Sprintf("group %.300q", r.Name)
	case TransactionalIDs:
		return fmt.Sprintf("transactional id %.300q", r.Name)
	}
	return "the cluster"
}

// Operations returns those that mean something for the resource.
func (r Resource) Operations() Operations {
	switch r.Kind {
	case Topics:
		return setOf(Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs)
	case Groups:
		return setOf(Read, Delete, Describe, DescribeConfigs, AlterConfigs)
	case TransactionalIDs:
		return setOf(Write, Describe, TwoPhaseCommit)
	}
	return setOf(Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite)
}
