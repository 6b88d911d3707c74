package cluster

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// maxUserAttempts bounds how often a change is planned again because another came first.
const maxUserAttempts = 16

// Users keeps the users, their passwords and their ACLs.
type Users struct{ *env }

// CreateUser adds a user who may do nothing yet.
func (s *Users) CreateUser(ctx context.Context, request *api.CreateUserRequest) (*api.CreateUserResponse, error) {
	verifiers, err := credential.New(request.GetPassword())
	if err != nil {
		return nil, err
	}
	return &api.CreateUserResponse{}, s.changeUser(ctx, request.GetRequestId(), request.GetName(), func(user *api.User) (*api.User, error) {
		if user != nil {
			return nil, errcode.New(errcode.UserExists, "user %q already exists", user.GetName())
		}
		return &api.User{Name: request.GetName(), Verifiers: verifiers}, nil
	})
}

// SetPassword replaces a user's password.
func (s *Users) SetPassword(ctx context.Context, request *api.SetPasswordRequest) (*api.SetPasswordResponse, error) {
	verifiers, err := credential.New(request.GetPassword())
	if err != nil {
		return nil, err
	}
	return &api.SetPasswordResponse{}, s.changeKnownUser(ctx, request.GetRequestId(), request.GetUser(), func(user *api.User) (*api.User, error) {
		// A new salt would log out the clients of a password that is only set again.
		other := func(v *api.Verifier) bool { return !credential.Matches(v, request.GetPassword()) }
		if len(user.GetVerifiers()) < len(verifiers) || slices.ContainsFunc(user.GetVerifiers(), other) {
			user.Verifiers = verifiers
		}
		return user, nil
	})
}

// AlterCredential sets or removes a user's verifier for one mechanism.
func (s *Users) AlterCredential(ctx context.Context, request *api.AlterCredentialRequest) (*api.AlterCredentialResponse, error) {
	name, mechanism := request.GetCredential().GetUser(), request.GetCredential().GetMechanism()
	var added []*api.Verifier
	if !request.GetRemove() {
		verifier, err := credential.FromSalted(mechanism, request.GetSalt(), request.GetCredential().GetIterations(), request.GetSaltedPassword())
		if err := cmp.Or(metadata.CheckUserName(name), err); err != nil {
			return nil, err
		}
		added = append(added, verifier)
	}
	return &api.AlterCredentialResponse{}, s.changeAccess(ctx, request.GetRequestId(), func(view *metadata.View) (*statepb.ChangeAccess, error) {
		user := view.User(name)
		others := slices.DeleteFunc(slices.Clone(user.GetVerifiers()), func(v *api.Verifier) bool { return v.GetMechanism() == mechanism })
		if request.GetRemove() && len(others) == len(user.GetVerifiers()) {
			return nil, errcode.New(errcode.UnknownUser, "there is no user %.100q with a credential for %.100q", name, mechanism)
		}
		change := new(statepb.ChangeAccess)
		putUser(change, &api.User{Name: name, Acls: user.GetAcls(), Verifiers: slices.Concat(added, others)})
		return change, nil
	})
}

// DeleteUser removes a user and the ACLs that allow it something.
func (s *Users) DeleteUser(ctx context.Context, request *api.DeleteUserRequest) (*api.DeleteUserResponse, error) {
	return &api.DeleteUserResponse{}, s.changeKnownUser(ctx, request.GetRequestId(), request.GetName(), func(*api.User) (*api.User, error) { return nil, nil })
}

// ListUsers returns the users without their verifiers.
func (s *Users) ListUsers(ctx context.Context, _ *api.ListUsersRequest) (*api.ListUsersResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	response := new(api.ListUsersResponse)
	for _, user := range view.Users() {
		response.Users = append(response.Users, &api.User{Name: user.GetName(), Acls: user.GetAcls()})
		for _, v := range user.GetVerifiers() {
			response.Credentials = append(response.Credentials, &api.Credential{User: user.GetName(), Mechanism: v.GetMechanism(), Iterations: v.GetIterations()})
		}
	}
	return response, nil
}

// GrantAcls gives a user the ACLs that it lacks.
func (s *Users) GrantAcls(ctx context.Context, request *api.GrantAclsRequest) (*api.GrantAclsResponse, error) {
	if err := checkACLs(request.GetAcls()); err != nil {
		return nil, err
	}
	return &api.GrantAclsResponse{}, s.changeKnownUser(ctx, request.GetRequestId(), request.GetUser(), func(user *api.User) (*api.User, error) {
		for _, grant := range request.GetAcls() {
			if !hasACL(user.GetAcls(), grant) {
				user.Acls = append(user.Acls, grant)
			}
		}
		return user, nil
	})
}

// RevokeAcls takes ACLs from a user. It fails for one that the user lacks: the caller would believe that access is gone.
func (s *Users) RevokeAcls(ctx context.Context, request *api.RevokeAclsRequest) (*api.RevokeAclsResponse, error) {
	if err := checkACLs(request.GetAcls()); err != nil {
		return nil, err
	}
	return &api.RevokeAclsResponse{}, s.changeKnownUser(ctx, request.GetRequestId(), request.GetUser(), func(user *api.User) (*api.User, error) {
		for _, grant := range request.GetAcls() {
			if !hasACL(user.GetAcls(), grant) {
				return nil, errcode.New(errcode.UnknownACL, "user %q has no ACL of exactly that permission and name (%q), so none was revoked", user.GetName(), grant.GetName())
			}
		}
		user.Acls = slices.DeleteFunc(user.Acls, func(grant *api.Acl) bool { return hasACL(request.GetAcls(), grant) })
		return user, nil
	})
}

func hasACL(acls []*api.Acl, wanted *api.Acl) bool {
	return slices.ContainsFunc(acls, func(grant *api.Acl) bool { return proto.Equal(grant, wanted) })
}

func checkACLs(acls []*api.Acl) error {
	if len(acls) > metadata.MaxUserACLs {
		return metadata.ErrTooManyACLs
	}
	for _, grant := range acls {
		if err := cmp.Or(forward.CheckKnown(grant), metadata.CheckACL(grant)); err != nil {
			return err
		}
	}
	return nil
}

// checkUser is for one that comes whole, from a backup.
func checkUser(user *api.User) error {
	if err := metadata.CheckUserName(user.GetName()); err != nil {
		return err
	} else if !credential.Sound(user) {
		return errcode.New(errcode.Invalid, "user %q lacks the verifiers of a password", user.GetName())
	}
	return checkACLs(user.GetAcls())
}

// checkAccess is for the users and bindings of a backup.
func checkAccess(view *metadata.View, users []*api.User, bindings []*api.AclBinding) error {
	for _, user := range users {
		if err := checkUser(user); err != nil {
			return err
		}
	}
	if len(bindings) > 0 || slices.ContainsFunc(users, func(user *api.User) bool { return !credential.Complete(user) }) {
		return cmp.Or(checkBindings(bindings), checkBindingsLevel(view))
	}
	return nil
}

// userPlan takes a copy of a user, and returns what it should become. Nil is no user.
type userPlan func(*api.User) (*api.User, error)

func (s *Users) changeKnownUser(ctx context.Context, requestID uint64, name string, plan userPlan) error {
	return s.changeUser(ctx, requestID, name, func(user *api.User) (*api.User, error) {
		if user == nil {
			return nil, errcode.New(errcode.UnknownUser, "there is no user %q", name)
		}
		return plan(user)
	})
}

// changeUser writes what every level can apply, unless the user is deleted and has bindings to go with it.
func (s *Users) changeUser(ctx context.Context, requestID uint64, name string, plan userPlan) error {
	if err := metadata.CheckUserName(name); err != nil {
		return err
	}
	return s.commitAccess(ctx, requestID, func(view *metadata.View, requestID uint64) (*statepb.MetadataCommand, error) {
		user, err := plan(proto.CloneOf(view.User(name)))
		if err != nil {
			return nil, err
		}
		if user == nil {
			// A later user of that name must inherit no access, and should not slip past a denial.
			if allowed := selected(&api.AclFilter{Principal: new(acl.Principal(name)), Deny: new(false)}, view.Bindings()); len(allowed) > 0 {
				return accessCommand(&statepb.ChangeAccess{DeleteUsers: []string{name}, DeleteBindings: allowed}, view, requestID), nil
			}
		}
		put := &statepb.PutUser{Name: name, User: user, UsersIndex: view.UsersIndex(), RequestId: requestID}
		return &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_PutUser{PutUser: put}}, nil
	})
}
