package metadata

import (
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/acl"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// MaxBindings bounds a cluster's ACLs of Kafka's kind. The users' grants are counted apart.
const MaxBindings = 20_000

// ErrTooManyBindings refuses a change that would pass MaxBindings.
var ErrTooManyBindings = errcode.New(errcode.Invalid, "a cluster has at most %d ACLs besides its users' grants; a prefix covers many names", MaxBindings)

// Bindings returns the ACLs of Kafka's kind, in the order of acl.Compare.
func (v *View) Bindings() []*api.AclBinding { return v.state.GetBindings() }

// Policy returns the users and all ACLs, indexed for checks.
func (v *View) Policy() *acl.Policy { return v.policy() }

// policy is shared by the views between two changes of access, and built when one of them is first asked.
func (e *edit) policy() func() *acl.Policy {
	if e.before.policy != nil && e.before.UsersIndex() == e.UsersIndex {
		return e.before.policy
	}
	users, bindings := e.Users, e.Bindings
	return sync.OnceValue(func() *acl.Policy { return acl.NewPolicy(users, bindings) })
}

// changeAccess, like putUser, applies only to the users and ACLs that it was planned on.
func (e *edit) changeAccess(c *statepb.ChangeAccess) error {
	if e.before.UserRequestDone(c.GetRequestId()) {
		return nil
	} else if c.GetUsersIndex() != e.UsersIndex {
		return errUsersChanged
	}
	if err := e.recordUserRequest(c.GetRequestId(), len(c.GetDeleteUsers()) > 0); err != nil {
		return err
	}
	e.UsersIndex, e.UsersMs = e.Index, e.TimeMs
	replaced := map[string]bool{}
	for _, name := range c.GetDeleteUsers() {
		replaced[name] = true
	}
	for _, user := range c.GetPutUsers() {
		replaced[user.GetName()] = true
	}
	e.Users = slices.DeleteFunc(slices.Clone(e.Users), func(user *api.User) bool { return replaced[user.GetName()] })
	if err := e.addUsers(c.GetPutUsers()...); err != nil {
		return err
	}
	if deleted := acl.Union(c.GetDeleteBindings()); len(deleted) > 0 {
		e.Bindings = slices.DeleteFunc(slices.Clone(e.Bindings), func(b *api.AclBinding) bool { return acl.Contains(deleted, b) })
	}
	return e.addBindings(c.GetAddBindings())
}

func (e *edit) addBindings(bindings []*api.AclBinding) error {
	if len(bindings) == 0 {
		return nil
	}
	e.Bindings, e.UsersIndex, e.UsersMs = acl.Union(e.Bindings, bindings), e.Index, e.TimeMs
	if len(e.Bindings) > MaxBindings {
		return ErrTooManyBindings
	}
	return nil
}
