// Package acl is Kafka's model of access control (KIP-140, KIP-290), and the one evaluator behind every protocol.
//
// A cluster stores two things. A binding is one of Kafka's ACLs: it allows or denies one operation to a
// principal, from a host, on a pattern of names. A grant is a user's read, write or admin permission, and
// stands for a few bindings that allow. A [Policy] indexes both.
package acl

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// Wildcard stands for every host, every user, or as a literal name every resource.
	Wildcard = "*"
	// maxTextBytes bounds a principal and a name. No resource has a longer name.
	maxTextBytes = 255
	userType     = "User:"
)

// Principal returns a user's name as a binding has it.
func Principal(user string) string { return userType + user }

// Check refuses a binding that is malformed, or that could not be enforced as it is written.
func Check(b *api.AclBinding) error {
	invalid := func(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }
	principal, name := b.GetPrincipal(), b.GetName()
	_, knownKind := api.ResourceKind_name[int32(b.GetKind())]
	switch {
	case !knownKind || b.GetKind() == api.ResourceKind_RESOURCE_KIND_UNSPECIFIED:
		return invalid("an ACL needs one kind of resource")
	case !Operation(b.GetOperation()).known():
		return invalid("an ACL needs one operation, which can be all")
	case b.GetKind() == Cluster && name != ClusterName:
		return invalid("the cluster's name in an ACL is %s, not %.100q", ClusterName, name)
	case name == "" || len(name) > maxTextBytes || !utf8.ValidString(name):
		return invalid("the name in an ACL is 1 to %d bytes of UTF-8; %s covers all names", maxTextBytes, Wildcard)
	case !strings.Contains(principal, ":") || len(principal) > maxTextBytes || !utf8.ValidString(principal):
		return invalid("principal %.100q is not valid: write %sNAME or %[2]s%s, in up to %d bytes", principal, userType, Wildcard, maxTextBytes)
	}
	if _, ok := parseHost(b.GetHost()); !ok {
		return invalid("host %.100q could never match a client: give an IP address, a network such as 10.0.0.0/8, or %s", b.GetHost(), Wildcard)
	}
	return nil
}

// parseHost returns the zero prefix for the wildcard. A client's IPv4 address is never in its IPv6 form.
func parseHost(host string) (_ netip.Prefix, ok bool) {
	if host == Wildcard {
		return netip.Prefix{}, true
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()), address.Zone() == ""
	}
	network, err := netip.ParsePrefix(host) // KIP-1276
	return network.Masked(), err == nil && !network.Addr().Is4In6()
}

// Compare orders bindings by principal, then resource. It is the order of the stored ones, so it cannot change.
func Compare(a, b *api.AclBinding) int {
	if order := strings.Compare(a.GetPrincipal(), b.GetPrincipal()); order != 0 {
		return order
	}
	return cmp.Or(
		cmp.Compare(a.GetKind(), b.GetKind()), strings.Compare(a.GetName(), b.GetName()), falseFirst(a.GetPrefix(), b.GetPrefix()),
		falseFirst(a.GetDeny(), b.GetDeny()), cmp.Compare(a.GetOperation(), b.GetOperation()), strings.Compare(a.GetHost(), b.GetHost()))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// Union returns a new list with each binding once, in the order of Compare.
func Union(lists ...[]*api.AclBinding) []*api.AclBinding {
	all := slices.Concat(lists...)
	slices.SortFunc(all, Compare)
	return slices.CompactFunc(all, func(a, b *api.AclBinding) bool { return Compare(a, b) == 0 })
}

// Contains reports whether a list in the order of Compare has a binding.
func Contains(sorted []*api.AclBinding, b *api.AclBinding) bool {
	_, found := slices.BinarySearchFunc(sorted, b, Compare)
	return found
}

// CheckFilter refuses a filter with a value that this build does not know.
func CheckFilter(f *api.AclFilter) error {
	_, kind := api.ResourceKind_name[int32(f.GetKind())]
	_, pattern := api.AclPattern_name[int32(f.GetPattern())]
	_, operation := api.AclOperation_name[int32(f.GetOperation())]
	if !kind || !pattern || !operation {
		return errcode.New(errcode.Invalid, "the filter has an unknown kind of resource, pattern or operation")
	}
	return nil
}

// Selects reports whether a filter selects a binding. Apart from a name under ACL_PATTERN_MATCH, it
// compares fields as they are written: a filter for one user does not select the bindings of "User:*".
func Selects(f *api.AclFilter, b *api.AclBinding) bool {
	switch {
	case f == nil:
		return true
	case f.Principal != nil && f.GetPrincipal() != b.GetPrincipal(),
		f.Host != nil && f.GetHost() != b.GetHost(),
		f.Deny != nil && f.GetDeny() != b.GetDeny(),
		f.GetKind() != api.ResourceKind_RESOURCE_KIND_UNSPECIFIED && f.GetKind() != b.GetKind(),
		f.GetOperation() != api.AclOperation_ACL_OPERATION_UNSPECIFIED && f.GetOperation() != b.GetOperation(),
		f.GetPattern() == api.AclPattern_ACL_PATTERN_LITERAL && b.GetPrefix(),
		f.GetPattern() == api.AclPattern_ACL_PATTERN_PREFIXED && !b.GetPrefix():
		return false
	case f.Name == nil || f.GetName() == b.GetName():
		return true
	case f.GetPattern() != api.AclPattern_ACL_PATTERN_MATCH:
		return false
	case b.GetPrefix():
		return strings.HasPrefix(f.GetName(), b.GetName())
	}
	return b.GetName() == Wildcard
}
