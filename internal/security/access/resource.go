package access

import (
	"fmt"
	"strings"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Permission is what a caller wants to do with a resource.
type Permission = api.Permission

// The permissions.
const (
	Read  = api.Permission_PERMISSION_READ
	Write = api.Permission_PERMISSION_WRITE
	Admin = api.Permission_PERMISSION_ADMIN
	// See is for learning that a resource exists, and its settings and offsets. No ACL
	// names it: any permission on the resource gives it, and so does Read on the cluster.
	See = api.Permission_PERMISSION_UNSPECIFIED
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

func allows(acl *api.Acl, wanted Permission, r Resource) bool {
	if acl.GetKind() == Cluster.kind && (acl.GetPermission() == Admin || wanted == See) {
		return true
	}
	named := acl.GetName() == r.name || (acl.GetPrefix() && strings.HasPrefix(r.name, acl.GetName()))
	return acl.GetKind() == r.kind && named && (wanted == See || wanted == acl.GetPermission() || acl.GetPermission() == Admin)
}

var permissionNames = map[Permission]string{See: "any", Read: "the read", Write: "the write", Admin: "the admin"}
