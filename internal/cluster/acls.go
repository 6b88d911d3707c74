package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/acl"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// Each filter is held against every ACL, and lists all that it selects, even if another does too.
	maxACLFilters  = 10_000
	maxDeletedACLs = 100_000
)

// ACLs keeps the ACLs of Kafka's kind, and presents the users' grants as such.
type ACLs struct{ *env }

// DescribeAcls returns what a filter selects.
func (s *ACLs) DescribeAcls(ctx context.Context, request *api.DescribeAclsRequest) (*api.DescribeAclsResponse, error) {
	if err := checkFilter(request.GetFilter()); err != nil {
		return nil, err
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	return &api.DescribeAclsResponse{Bindings: selected(request.GetFilter(), view.Bindings()), Granted: selected(request.GetFilter(), granted(view))}, nil
}

func granted(view *metadata.View) (bindings []*api.AclBinding) {
	for _, user := range view.Users() {
		for _, grant := range user.GetAcls() {
			bindings = append(bindings, acl.Equivalents(user.GetName(), grant)...)
		}
	}
	return acl.Union(bindings)
}

func selected(filter *api.AclFilter, bindings []*api.AclBinding) (found []*api.AclBinding) {
	for _, b := range bindings {
		if acl.Selects(filter, b) {
			found = append(found, b)
		}
	}
	return found
}

// CreateAcls adds the bindings that the cluster lacks, all or none.
func (s *ACLs) CreateAcls(ctx context.Context, request *api.CreateAclsRequest) (*api.CreateAclsResponse, error) {
	if err := checkBindings(request.GetBindings()); err != nil {
		return nil, err
	}
	return &api.CreateAclsResponse{}, s.changeAccess(ctx, request.GetRequestId(), func(*metadata.View) (*statepb.ChangeAccess, error) {
		return &statepb.ChangeAccess{AddBindings: request.GetBindings()}, nil
	})
}

// DeleteAcls removes what the filters select, all or none.
func (s *ACLs) DeleteAcls(ctx context.Context, request *api.DeleteAclsRequest) (*api.DeleteAclsResponse, error) {
	filters := request.GetFilters()
	if len(filters) > maxACLFilters {
		return nil, errcode.New(errcode.Invalid, "a request has at most %d filters", maxACLFilters)
	}
	response := new(api.DeleteAclsResponse)
	for _, filter := range filters {
		if err := checkFilter(filter); err != nil {
			return nil, err
		}
		response.Results = append(response.Results, new(api.DeletedAcls))
	}
	return response, s.changeAccess(ctx, request.GetRequestId(), func(view *metadata.View) (*statepb.ChangeAccess, error) {
		candidates := view.Bindings()
		if !request.GetKeepGranted() {
			candidates = acl.Union(candidates, granted(view))
		}
		var deleted []*api.AclBinding
		for i, filter := range filters {
			response.Results[i].Bindings = selected(filter, candidates)
			if request.GetMustSelect() && len(response.Results[i].GetBindings()) == 0 {
				return nil, errcode.New(errcode.UnknownACL, "%.100q has no ACL of exactly that operation, host and name (%.100q), so none was removed", filter.GetPrincipal(), filter.GetName())
			}
			deleted = append(deleted, response.Results[i].GetBindings()...)
			if len(deleted) > maxDeletedACLs {
				return nil, errcode.New(errcode.Invalid, "the filters select over %d ACLs between them: delete fewer at a time", maxDeletedACLs)
			}
		}
		deleted = acl.Union(deleted)
		change := &statepb.ChangeAccess{
			DeleteBindings: slices.DeleteFunc(slices.Clone(deleted), func(b *api.AclBinding) bool { return !acl.Contains(view.Bindings(), b) }),
		}
		if request.GetKeepGranted() {
			return change, nil
		}
		return change, dissolveGrants(change, view.Users(), deleted)
	})
}

// dissolveGrants replaces each grant that loses one of its equivalents by bindings for the others.
func dissolveGrants(change *statepb.ChangeAccess, users []*api.User, deleted []*api.AclBinding) error {
	for _, user := range users {
		var kept []*api.Acl
		for _, grant := range user.GetAcls() {
			parts := acl.Equivalents(user.GetName(), grant)
			rest := slices.DeleteFunc(slices.Clone(parts), func(b *api.AclBinding) bool { return acl.Contains(deleted, b) })
			switch {
			case len(rest) == len(parts):
				kept = append(kept, grant)
			case slices.ContainsFunc(rest, describesCluster):
				// As a binding it would show the users and ACLs, which the grant does not.
				return errcode.New(errcode.Invalid, "nothing was deleted: user %q has one of these ACLs from a grant of read on the cluster, "+
					"which can be split only if its Describe on the cluster is deleted too", user.GetName())
			default:
				change.AddBindings = append(change.AddBindings, rest...)
			}
		}
		if len(kept) < len(user.GetAcls()) {
			putUser(change, &api.User{Name: user.GetName(), Acls: kept, Verifiers: user.GetVerifiers()})
		}
	}
	return nil
}

func describesCluster(b *api.AclBinding) bool {
	return b.GetKind() == acl.Cluster && acl.Operation(b.GetOperation()) == acl.Describe
}

// putUser deletes a user of whom nothing is left but the name.
func putUser(change *statepb.ChangeAccess, user *api.User) {
	if len(user.GetVerifiers())+len(user.GetAcls()) == 0 {
		change.DeleteUsers = append(change.DeleteUsers, user.GetName())
	} else {
		change.PutUsers = append(change.PutUsers, user)
	}
}

func checkBindings(bindings []*api.AclBinding) error {
	if len(bindings) > metadata.MaxBindings {
		return metadata.ErrTooManyBindings
	}
	for _, b := range bindings {
		if err := cmp.Or(forward.CheckKnown(b), acl.Check(b)); err != nil {
			return err
		}
	}
	return nil
}

// checkFilter refuses a field of a later release, without which the filter would select more.
func checkFilter(filter *api.AclFilter) error {
	if filter == nil {
		return nil
	}
	return cmp.Or(forward.CheckKnown(filter), acl.CheckFilter(filter))
}

func checkBindingsLevel(view *metadata.View) error {
	return view.CheckLevel(metadata.LevelBindings, "an ACL of Kafka's kind, or a password for one mechanism,")
}

// changeAccess commits a plan, which it completes.
func (e *env) changeAccess(ctx context.Context, requestID uint64, plan func(*metadata.View) (*statepb.ChangeAccess, error)) error {
	return e.commitAccess(ctx, requestID, func(view *metadata.View, requestID uint64) (*statepb.MetadataCommand, error) {
		change, err := plan(view)
		if err != nil {
			return nil, err
		}
		return accessCommand(change, view, requestID), checkBindingsLevel(view)
	})
}

func accessCommand(change *statepb.ChangeAccess, view *metadata.View, requestID uint64) *statepb.MetadataCommand {
	change.UsersIndex, change.RequestId = view.UsersIndex(), requestID
	return &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_ChangeAccess{ChangeAccess: change}}
}

// commitAccess plans a change of users or ACLs on the newest view, and again if another came
// first. It returns once every broker that can be reached has the change.
func (e *env) commitAccess(ctx context.Context, requestID uint64, plan func(*metadata.View, uint64) (*statepb.MetadataCommand, error)) error {
	requestID = orRandom(requestID)
	for attempt := 1; ; attempt++ {
		view, err := e.Metadata.Sync(ctx)
		if err != nil {
			return err
		}
		if !view.UserRequestDone(requestID) {
			var command *statepb.MetadataCommand
			if command, err = plan(view, requestID); err != nil {
				return err
			}
			view, err = e.Metadata.change(ctx, command)
		}
		if err == nil {
			e.Metadata.spreadMetadata(ctx, view)
		}
		if errcode.CodeOf(err) != errcode.Unavailable || attempt == maxUserAttempts {
			return err
		}
	}
}
