package access

import (
	"bytes"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/credential"
)

// Caller is someone who has logged in. Each question is answered from the users and ACLs of
// that moment, so a change also reaches open connections and streams. A nil Caller may do nothing.
type Caller struct {
	// guard is nil on an open node.
	guard  *Guard
	client acl.Client
	// A user logged in by mechanism, and storedKey stands for the password. The salt
	// would not do, since a client that sets a credential chooses it.
	mechanism string
	storedKey []byte
	// expires is set for the holder of an admin certificate, to whom no ACL applies.
	expires time.Time
	// frozen, if set, stands in for the node's users and ACLs.
	frozen *acl.Policy
}

func (c *Caller) isUser() bool { return c != nil && c.storedKey != nil }

// Frozen returns the caller with the ACLs that it has now, for the span of one short request.
func (c *Caller) Frozen() *Caller {
	if !c.isUser() {
		return c
	}
	frozen := *c
	frozen.frozen = c.guard.users.Policy()
	return &frozen
}

// Name is for the record. It is empty on an open node.
func (c *Caller) Name() string { return c.client.User }

// Valid fails with errcode.Unauthenticated once the user is deleted or has another password, or the certificate has expired.
func (c *Caller) Valid() error {
	_, err := c.policy()
	return err
}

// Allows is for leaving out of a list what the caller may not know of.
func (c *Caller) Allows(wanted Operation, r Resource) bool { return c.rights(r).Allowed().Has(wanted) }

// AllowsByBinding is Allows without the user's grants. It is for the few requests
// in which an ACL of Kafka's goes further than the grant that it stands for.
func (c *Caller) AllowsByBinding(wanted Operation, r Resource) bool {
	rights := c.rights(r)
	return (rights.Bound &^ rights.Denied).Has(wanted)
}

// Operations has bit n set if the caller may do operation n with the resource (KIP-430).
func (c *Caller) Operations(r Resource) int32 { return int32(c.rights(r).Allowed() & r.Operations()) }

func (c *Caller) rights(r Resource) acl.Rights {
	switch policy, err := c.policy(); {
	case err != nil:
		return acl.Rights{}
	case policy == nil:
		return acl.Rights{Bound: ^acl.Operations(0)}
	default:
		return policy.Rights(c.client, r)
	}
}

// policy returns the ACLs that bind the caller. It is nil, with no error, for one who may do everything.
func (c *Caller) policy() (*acl.Policy, error) {
	switch {
	case c == nil:
		return nil, errAnonymous
	case c.guard == nil:
		return nil, nil
	case !c.expires.IsZero():
		if time.Now().After(c.expires) {
			return nil, errcode.New(errcode.Unauthenticated, "the admin certificate has expired")
		}
		return nil, nil
	}
	policy := c.frozen
	if policy == nil {
		policy = c.guard.users.Policy()
	}
	verifier := credential.Of(policy.User(c.Name()), c.mechanism)
	if verifier == nil || !bytes.Equal(verifier.GetStoredKey(), c.storedKey) {
		return nil, errcode.New(errcode.Unauthenticated, "user %q has been deleted or has a new password", c.Name())
	}
	return policy, nil
}
