package access

import (
	"fmt"
	"strings"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Resource is something that ACLs protect. It need not exist.
type Resource struct {
	kind api.ResourceKind
	name string
}

// Cluster stands for the brokers, users, holds and backups.
var Cluster = Resource{kind: api.ResourceKind_RESOURCE_KIND_CLUSTER}

func Topic(name string) Resource { return Resource{api.ResourceKind_RESOURCE_KIND_TOPIC, name} }

func Group(name string) Resource { return Resource{api.ResourceKind_RESOURCE_KIND_GROUP, name} }

func TransactionalID(id string) Resource {
	return Resource{api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID, id}
}

func (r Resource) String() string {
	switch r.kind {
	case api.ResourceKind_RESOURCE_KIND_TOPIC:
		return fmt.Sprintf("topic %.300q", r.name)
	case api.ResourceKind_RESOURCE_KIND_GROUP:
		return fmt.Sprintf("group %.300q", r.name)
	case api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID:
		return fmt.Sprintf("transactional id %.300q", r.name)
	}
	return "the cluster"
}

// operations returns those that mean something for the resource (KIP-430).
func (r Resource) operations() []Operation {
	switch r.kind {
	case api.ResourceKind_RESOURCE_KIND_TOPIC:
		return []Operation{Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs}
	case api.ResourceKind_RESOURCE_KIND_GROUP:
		return []Operation{Read, Delete, Describe, DescribeConfigs, AlterConfigs}
	case api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID:
		return []Operation{Write, Describe, TwoPhaseCommit}
	}
	return []Operation{Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite}
}

func allows(acl *api.Acl, wanted Operation, r Resource) bool {
	has := acl.GetPermission()
	implied := has == api.Permission_PERMISSION_ADMIN || wanted == Describe || wanted == DescribeConfigs
	if acl.GetKind() == Cluster.kind && implied {
		return true
	}
	named := acl.GetName() == r.name || (acl.GetPrefix() && strings.HasPrefix(r.name, acl.GetName()))
	return acl.GetKind() == r.kind && named && (implied || wanted == Read && has == api.Permission_PERMISSION_READ || wanted == Write && has == api.Permission_PERMISSION_WRITE)
}
