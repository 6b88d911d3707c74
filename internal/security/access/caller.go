package access

import (
	"bytes"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Caller is someone who has logged in. Each question is answered from the users and ACLs of
// that moment, so a change also reaches open connections and streams. A nil Caller may do nothing.
type Caller struct {
	// guard is nil on an open node.
	guard *Guard
	name  string
	// salt stands for the password that a user logged in with.
	salt []byte
	// expires is set for the holder of an admin certificate.
	expires time.Time
	// frozen, if set, stands in for the node's record of the user.
	frozen *api.User
}

// Frozen returns the caller with the ACLs that it has now, for the span of one short request.
func (c *Caller) Frozen() *Caller {
	if c == nil || c.salt == nil {
		return c
	}
	frozen := *c
	frozen.frozen = c.guard.users.User(c.name)
	return &frozen
}

// Name is for the record. It is empty on an open node.
func (c *Caller) Name() string { return c.name }

// Valid fails with errcode.Unauthenticated once the user is deleted or has another password, or the certificate has expired.
func (c *Caller) Valid() error {
	_, _, err := c.rights()
	return err
}

// Allows is for leaving out of a list what the caller may not know of.
func (c *Caller) Allows(wanted Operation, r Resource) bool {
	acls, all, _ := c.rights()
	return all || slices.ContainsFunc(acls, func(acl *api.Acl) bool { return allows(acl, wanted, r) })
}

// Operations has bit n set if the caller may do operation n with the resource (KIP-430).
func (c *Caller) Operations(r Resource) (bits int32) {
	for _, operation := range r.operations() {
		if c.Allows(operation, r) {
			bits |= 1 << operation
		}
	}
	return bits
}

func (c *Caller) rights() (acls []*api.Acl, all bool, _ error) {
	switch {
	case c == nil:
		return nil, false, errAnonymous
	case c.guard == nil:
		return nil, true, nil
	case !c.expires.IsZero():
		if time.Now().After(c.expires) {
			return nil, false, errcode.New(errcode.Unauthenticated, "the admin certificate has expired")
		}
		return nil, true, nil
	}
	user := c.frozen
	if user == nil {
		user = c.guard.users.User(c.name)
	}
	if user == nil || !bytes.Equal(saltOf(user), c.salt) {
		return nil, false, errcode.New(errcode.Unauthenticated, "user %q has been deleted or has a new password", c.name)
	}
	return user.GetAcls(), false, nil
}

func saltOf(user *api.User) []byte { return credential.Of(user, credential.SHA256).GetSalt() }
