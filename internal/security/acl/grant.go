package acl

import (
	"iter"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// pattern is some names of one kind. The empty prefix is all of them, and no name is special.
type pattern struct {
	Resource
	prefix bool
}

func patternOf(b *api.AclBinding) pattern {
	if b.GetName() == Wildcard && !b.GetPrefix() {
		return everything(b.GetKind())
	}
	return pattern{Resource{b.GetKind(), b.GetName()}, b.GetPrefix()}
}

func everything(kind api.ResourceKind) pattern { return pattern{Resource{Kind: kind}, true} }

// allowances yields what a grant allows. It is the definition of read, write and admin.
func allowances(grant *api.Acl) iter.Seq2[pattern, Operation] {
	patterns := []pattern{{Resource{grant.GetKind(), grant.GetName()}, grant.GetPrefix()}}
	var operation Operation
	switch grant.GetPermission() {
	case api.Permission_PERMISSION_ADMIN:
		operation = All
	case api.Permission_PERMISSION_WRITE:
		operation = Write
	case api.Permission_PERMISSION_READ:
		operation = Read
	default:
		patterns = nil
	}
	if grant.GetKind() == Cluster && patterns != nil {
		patterns = []pattern{{Resource: Resource{Cluster, ClusterName}}, everything(Topics), everything(Groups), everything(TransactionalIDs)}
		if operation != All {
			operation = Describe
		}
	}
	return func(yield func(pattern, Operation) bool) {
		for _, p := range patterns {
			// Any permission shows a resource's settings. A transactional id has none.
			settings := operation != All && p.Kind != TransactionalIDs
			if !yield(p, operation) || settings && !yield(p, DescribeConfigs) {
				return
			}
		}
	}
}

// Equivalents returns the bindings that a user's grant stands for. A grant on the one
// group or transactional id that is named "*" has none, since a binding would cover all names.
func Equivalents(user string, grant *api.Acl) (bindings []*api.AclBinding) {
	for p, operation := range allowances(grant) {
		switch {
		case p.Name == Wildcard && !p.prefix:
			continue
		case p.Name == "":
			p.Name, p.prefix = Wildcard, false
		}
		bindings = append(bindings, &api.AclBinding{
			Principal: Principal(user), Host: Wildcard, Kind: p.Kind, Name: p.Name, Prefix: p.prefix, Operation: api.AclOperation(operation),
		})
	}
	return bindings
}
