package acl

import (
	"net/netip"
	"slices"
	"strings"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Rights is what the ACLs say of one client and one resource.
type Rights struct {
	// Bound is what bindings allow, and Granted what the user's grants do. Denied overrides both.
	Bound, Granted, Denied Operations
}

// Allowed returns what the client may do.
func (r Rights) Allowed() Operations { return (r.Bound | r.Granted) &^ r.Denied }

func (r Rights) with(other Rights) Rights {
	return Rights{r.Bound | other.Bound, r.Granted | other.Granted, r.Denied | other.Denied}
}

// Client is a user at an address. The address is neither zoned nor IPv4 in IPv6.
type Client struct {
	User    string
	Address netip.Addr
}

// Policy is the users and ACLs of one moment. It never changes.
//
// A check looks up its user and "User:*", then the resource's name and those of its prefixes
// that have a length in use, then the client's networks likewise. It allocates nothing, and visits no other ACL.
type Policy struct {
	users map[string]*api.User
	// sections has the wildcard as a user, which no real one is named.
	sections map[sectionKey]*section
}

type sectionKey struct {
	user string
	kind api.ResourceKind
}

// section is one principal's ACLs on one kind of resource.
type section struct {
	literals, prefixes map[string]*byHost
	// lengths has those of the keys of prefixes, in rising order.
	lengths []int
	// denials has every binding that denies, whatever its pattern.
	denials byHost
}

// byHost is the ACLs of one principal and pattern.
type byHost struct {
	anywhere Rights
	networks map[netip.Prefix]Rights
	// lengths has those of the keys of networks.
	lengths []int
}

// NewPolicy indexes users, with their grants, and bindings that have passed Check.
func NewPolicy(users []*api.User, bindings []*api.AclBinding) *Policy {
	p := &Policy{users: make(map[string]*api.User, len(users)), sections: map[sectionKey]*section{}}
	for _, user := range users {
		p.users[user.GetName()] = user
		for _, grant := range user.GetAcls() {
			for names, operation := range allowances(grant) {
				p.add(user.GetName(), names, netip.Prefix{}, Rights{Granted: operation.implied()})
			}
		}
	}
	for _, b := range bindings {
		// As in Kafka, no client is a principal of another type.
		if user, ok := strings.CutPrefix(b.GetPrincipal(), userType); ok {
			operation := Operation(b.GetOperation())
			rights := Rights{Bound: operation.implied()}
			if b.GetDeny() {
				rights = Rights{Denied: operation.set()}
			}
			network, _ := parseHost(b.GetHost())
			p.add(user, patternOf(b), network, rights)
		}
	}
	return p
}

func (p *Policy) add(user string, names pattern, network netip.Prefix, rights Rights) {
	s := p.sections[sectionKey{user, names.Kind}]
	if s == nil {
		s = &section{literals: map[string]*byHost{}, prefixes: map[string]*byHost{}}
		p.sections[sectionKey{user, names.Kind}] = s
	}
	table := s.literals
	if names.prefix {
		table, s.lengths = s.prefixes, withLength(s.lengths, len(names.Name))
	}
	if table[names.Name] == nil {
		table[names.Name] = new(byHost)
	}
	table[names.Name].add(network, rights)
	if rights.Denied != 0 {
		s.denials.add(network, rights)
	}
}

func withLength(lengths []int, length int) []int {
	if i, found := slices.BinarySearch(lengths, length); !found {
		return slices.Insert(lengths, i, length)
	}
	return lengths
}

func (h *byHost) add(network netip.Prefix, rights Rights) {
	if !network.IsValid() {
		h.anywhere = h.anywhere.with(rights)
		return
	}
	if h.networks == nil {
		h.networks = map[netip.Prefix]Rights{}
	}
	h.networks[network], h.lengths = h.networks[network].with(rights), withLength(h.lengths, network.Bits())
}

func (h *byHost) at(address netip.Addr) Rights {
	if h == nil {
		return Rights{}
	}
	rights := h.anywhere
	for _, length := range h.lengths {
		if length <= address.BitLen() {
			network, _ := address.Prefix(length) // the length fits
			rights = rights.with(h.networks[network])
		}
	}
	return rights
}

// User returns a user, or nil.
func (p *Policy) User(name string) *api.User { return p.users[name] }

// noSection is that of a principal without ACLs.
var noSection section

func (p *Policy) sectionsOf(user string, kind api.ResourceKind) (both [2]*section) {
	for i, name := range [...]string{user, Wildcard} {
		if both[i] = p.sections[sectionKey{name, kind}]; both[i] == nil {
			both[i] = &noSection
		}
	}
	return both
}

// Rights returns a client's rights on a resource.
func (p *Policy) Rights(c Client, r Resource) Rights { return p.covering(c, pattern{Resource: r}) }

// covering adds up the ACLs that apply to every name of a pattern.
func (p *Policy) covering(c Client, names pattern) (rights Rights) {
	for _, s := range p.sectionsOf(c.User, names.Kind) {
		if !names.prefix {
			rights = rights.with(s.literals[names.Name].at(c.Address))
		}
		for _, length := range s.lengths {
			if length > len(names.Name) {
				break
			}
			rights = rights.with(s.prefixes[names.Name[:length]].at(c.Address))
		}
	}
	return rights
}

// OnEvery returns what a client may do with every resource of a kind, whatever its name.
func (p *Policy) OnEvery(c Client, kind api.ResourceKind) Operations {
	rights := p.covering(c, everything(kind))
	for _, s := range p.sectionsOf(c.User, kind) {
		rights = rights.with(s.denials.at(c.Address))
	}
	return rights.Allowed()
}

// OnSome reports whether a client may do an operation with at least one name of a kind. As in
// Kafka, a prefix counts unless one denial covers all of it. It visits the client's own patterns.
func (p *Policy) OnSome(c Client, operation Operation, kind api.ResourceKind) bool {
	for _, s := range p.sectionsOf(c.User, kind) {
		for i, table := range [...]map[string]*byHost{s.literals, s.prefixes} {
			for name := range table {
				if p.covering(c, pattern{Resource{kind, name}, i == 1}).Allowed().Has(operation) {
					return true
				}
			}
		}
	}
	return false
}
