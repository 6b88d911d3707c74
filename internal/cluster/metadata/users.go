package metadata

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxUsers       = 2_000
	MaxUserACLs    = 1_000
	maxClusterACLs = 10_000
	maxUserName    = 64
	maxACLName     = 255
)

var ErrTooManyACLs = errcode.New(errcode.Invalid, "a user has at most %d ACLs; a prefix covers many names", MaxUserACLs)

var errUsersChanged = errcode.New(errcode.Unavailable, "the users were changed meanwhile")

// Users returns the users, by name.
func (v *View) Users() []*api.User { return v.state.GetUsers() }

// UsersIndex is that of the last command that changed a user or a binding.
func (v *View) UsersIndex() uint64 { return v.state.GetUsersIndex() }

// User returns a user, or nil.
func (v *View) User(name string) *api.User {
	if i, found := findUser(v.Users(), name); found {
		return v.Users()[i]
	}
	return nil
}

func findUser(users []*api.User, name string) (int, bool) {
	return slices.BinarySearchFunc(users, name, func(u *api.User, name string) int { return cmp.Compare(u.GetName(), name) })
}

// putUser applies only to the users that it was planned on, so neither a concurrent change nor a late copy can undo a revocation.
func (e *edit) putUser(p *statepb.PutUser) error {
	if e.before.UserRequestDone(p.GetRequestId()) {
		return nil
	} else if p.GetUsersIndex() != e.UsersIndex {
		return errUsersChanged
	}
	if err := e.recordUserRequest(p.GetRequestId(), p.GetUser() == nil); err != nil {
		return err
	}
	if i, found := findUser(e.Users, p.GetName()); found {
		e.Users = slices.Delete(slices.Clone(e.Users), i, i+1)
	}
	if p.GetUser() == nil {
		e.UsersIndex, e.UsersMs = e.Index, e.TimeMs
		return nil
	}
	return e.addUsers(p.GetUser())
}

// addUsers leaves a user that exists as it is.
func (e *edit) addUsers(users ...*api.User) error {
	for _, user := range users {
		if len(user.GetAcls()) > MaxUserACLs {
			return ErrTooManyACLs
		}
		if i, found := findUser(e.Users, user.GetName()); !found {
			e.Users, e.UsersIndex, e.UsersMs = slices.Insert(e.Users, i, user), e.Index, e.TimeMs
		}
	}
	acls := 0
	for _, user := range e.Users {
		acls += len(user.GetAcls())
	}
	if len(e.Users) > maxUsers || acls > maxClusterACLs {
		return errcode.New(errcode.Invalid, "a cluster has at most %d users and %d ACLs", maxUsers, maxClusterACLs)
	}
	return nil
}

// CheckUserName returns why a name is not allowed, or nil.
func CheckUserName(name string) error {
	if name == "" || len(name) > maxUserName || strings.ContainsFunc(name, func(c rune) bool { return !nameRune(c) && c != '@' }) {
		return errcode.New(errcode.Invalid, "user name %.100q is not valid: use 1 to %d of A-Z a-z 0-9 . _ - @", name, maxUserName)
	}
	return nil
}

// CheckACL refuses an ACL that could never allow anything.
func CheckACL(acl *api.Acl) error {
	permission, name := acl.GetPermission(), acl.GetName()
	if _, known := api.Permission_name[int32(permission)]; !known || permission == api.Permission_PERMISSION_UNSPECIFIED {
		return errcode.New(errcode.Invalid, "an ACL needs a permission: read, write or admin")
	}
	switch acl.GetKind() {
	case api.ResourceKind_RESOURCE_KIND_CLUSTER:
		if permission == api.Permission_PERMISSION_WRITE || name != "" || acl.GetPrefix() {
			return errcode.New(errcode.Invalid, "an ACL on the cluster is for read or admin, and has no name")
		}
		return nil
	case api.ResourceKind_RESOURCE_KIND_TOPIC:
		if strings.ContainsFunc(name, func(c rune) bool { return !nameRune(c) }) {
			return CheckName(name)
		}
	case api.ResourceKind_RESOURCE_KIND_GROUP:
		if permission == api.Permission_PERMISSION_WRITE {
			return errcode.New(errcode.Invalid, "an ACL on a group is for read, which lets a user consume and commit, or admin")
		}
	case api.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID:
		if permission == api.Permission_PERMISSION_READ {
			return errcode.New(errcode.Invalid, "an ACL on a transactional id is for write or admin")
		}
	default:
		return errcode.New(errcode.Invalid, "an ACL is on a topic, a group, a transactional id or the cluster")
	}
	if (name == "" && !acl.GetPrefix()) || len(name) > maxACLName {
		return errcode.New(errcode.Invalid, "the name in an ACL has 1 to %d bytes; only a prefix may be empty", maxACLName)
	}
	return nil
}
