package access

import "github.com/millpond-log/millpond/internal/security/acl"

// The front ends name what they check in these words, so that they need only this package.
type (
	// Operation is what a caller wants to do with a resource.
	Operation = acl.Operation
	// Resource is something that ACLs protect. It need not exist.
	Resource = acl.Resource
)

// The operations that a request can need.
const (
	All             = acl.All
	Read            = acl.Read
	Write           = acl.Write
	Create          = acl.Create
	Delete          = acl.Delete
	Alter           = acl.Alter
	Describe        = acl.Describe
	ClusterAction   = acl.ClusterAction
	DescribeConfigs = acl.DescribeConfigs
	AlterConfigs    = acl.AlterConfigs
	IdempotentWrite = acl.IdempotentWrite
	TwoPhaseCommit  = acl.TwoPhaseCommit
)

// Cluster stands for the brokers, users and ACLs.
var Cluster = Resource{Kind: acl.Cluster, Name: acl.ClusterName}

// Topic returns the resource for a topic's name.
func Topic(name string) Resource { return Resource{Kind: acl.Topics, Name: name} }

// Group returns the resource for a group's name.
func Group(name string) Resource { return Resource{Kind: acl.Groups, Name: name} }

// TransactionalID returns the resource for a transactional id.
func TransactionalID(id string) Resource { return Resource{Kind: acl.TransactionalIDs, Name: id} }

// administers reports whether an operation changes the cluster, as against using or watching it.
func administers(o Operation) bool {
	return o != Read && o != Write && o != Describe && o != DescribeConfigs && o != IdempotentWrite
}
