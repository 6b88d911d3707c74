package backup

import (
	"slices"

	"github.com/millpond-log/millpond/internal/security/acl"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// bindings returns the ACLs of Kafka's kind to restore, by the rule of users: one that allows must have existed both at the
// time and at the end of the backup, and one that denies at either. Nothing is allowed to a namesake that the cluster has.
func (r *restore) bindings(namesakes []string) (bindings []*pb.AclBinding) {
	then, last := r.plan.users.GetBindings(), r.chain.head.GetCatalog().GetBindings()
	changed := 0
	for _, b := range acl.Union(then, last) {
		inBoth := acl.Contains(then, b) && acl.Contains(last, b)
		if !inBoth {
			changed++
		}
		if b.GetDeny() || inBoth && !slices.ContainsFunc(namesakes, func(user string) bool { return acl.Principal(user) == b.GetPrincipal() }) {
			bindings = append(bindings, b)
		}
	}
	if changed > 0 {
		r.note("of the ACLs that were created or deleted later (%d), those that deny are restored and those that allow are not", changed)
	}
	return bindings
}
