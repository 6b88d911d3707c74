package access

import (
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// CheckProducer is Check for writing to at least one topic, whichever that is.
func (c *Caller) CheckProducer() error {
	acls, all, err := c.rights()
	writes := func(acl *api.Acl) bool { return allows(acl, Write, Topic(acl.GetName())) }
	if err != nil || all || slices.ContainsFunc(acls, writes) {
		return err
	}
	return c.guard.refuse(&c.guard.denials, errcode.New(errcode.Denied, "user %q lacks the write permission on any topic", c.name))
}
