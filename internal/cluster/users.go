package cluster

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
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
		if !credential.Matches(credential.Of(user, credential.SHA256), request.GetPassword()) {
			user.Verifiers = verifiers
		}
		return user, nil
	})
}

// DeleteUser removes a user and its ACLs.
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
	}
	return response, nil
}

// GrantAcls gives a user the ACLs that it lacks.
func (s *Users) GrantAcls(ctx context.Context, request *api.GrantAclsRequest) (*api.GrantAclsResponse, error) {
	if err := checkACLs(request.GetAcls()); err != nil {
		return nil, err
	}
	return &api.GrantAclsResponse{}, s.changeKnownUser(ctx, request.GetRequestId(), request.GetUser(), func(user *api.User) (*api.User, error) {
		for _, acl := range request.GetAcls() {
			if !hasACL(user.GetAcls(), acl) {
				user.Acls = append(user.Acls, acl)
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
		for _, acl := range request.GetAcls() {
			if !hasACL(user.GetAcls(), acl) {
				return nil, errcode.New(errcode.UnknownACL, "user %q has no ACL of exactly that permission and name (%q), so none was revoked", user.GetName(), acl.GetName())
			}
		}
		user.Acls = slices.DeleteFunc(user.Acls, func(acl *api.Acl) bool { return hasACL(request.GetAcls(), acl) })
		return user, nil
	})
}

func hasACL(acls []*api.Acl, wanted *api.Acl) bool {
	return slices.ContainsFunc(acls, func(acl *api.Acl) bool { return proto.Equal(acl, wanted) })
}

func checkACLs(acls []*api.Acl) error {
	if len(acls) > metadata.MaxUserACLs {
		return metadata.ErrTooManyACLs
	}
	for _, acl := range acls {
		if err := cmp.Or(forward.CheckKnown(acl), metadata.CheckACL(acl)); err != nil {
			return err
		}
	}
	return nil
}

// checkUser is for one that comes whole, from a backup.
func checkUser(user *api.User) error {
	if err := metadata.CheckUserName(user.GetName()); err != nil {
		return err
	} else if !credential.Complete(user) {
		return errcode.New(errcode.Invalid, "user %q lacks the verifiers of a password", user.GetName())
	}
	return checkACLs(user.GetAcls())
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

// changeUser returns once every broker that can be reached has the change.
func (s *Users) changeUser(ctx context.Context, requestID uint64, name string, plan userPlan) error {
	if err := metadata.CheckUserName(name); err != nil {
		return err
	}
	requestID = orRandom(requestID)
	for attempt := 1; ; attempt++ {
		view, err := s.Metadata.Sync(ctx)
		if err != nil {
			return err
		}
		if !view.UserRequestDone(requestID) {
			put := &statepb.PutUser{Name: name, UsersIndex: view.UsersIndex(), RequestId: requestID}
			if put.User, err = plan(proto.CloneOf(view.User(name))); err != nil {
				return err
			}
			view, err = s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_PutUser{PutUser: put}})
		}
		if err == nil {
			s.Metadata.spreadMetadata(ctx, view)
		}
		if errcode.CodeOf(err) != errcode.Unavailable || attempt == maxUserAttempts {
			return err
		}
	}
}
