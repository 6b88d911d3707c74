package acl

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// decide is the rule as the manual states it, by a scan of every binding.
func decide(bindings []*api.AclBinding, c Client, wanted Operation, r Resource) (allowed bool) {
	for _, b := range bindings {
		network, _ := netip.ParsePrefix(b.GetHost())
		named := b.GetName() == r.Name || b.GetPrefix() && strings.HasPrefix(r.Name, b.GetName()) || !b.GetPrefix() && b.GetName() == "*"
		if b.GetKind() != r.Kind || !named || b.GetPrincipal() != "User:*" && b.GetPrincipal() != "User:"+c.User ||
			b.GetHost() != "*" && b.GetHost() != c.Address.String() && !network.Contains(c.Address) {
			continue
		}
		has := Operation(b.GetOperation())
		switch exact := has == wanted || has == All; {
		case b.GetDeny() && exact:
			return false
		case b.GetDeny():
		case exact, wanted == Describe && slices.Contains([]Operation{Read, Write, Delete, Alter}, has), wanted == DescribeConfigs && has == AlterConfigs:
			allowed = true
		}
	}
	return allowed
}

func TestThePolicyDecidesAsAScanOfTheBindingsDoes(t *testing.T) {
	// Every pattern below has a name here that it alone covers.
	names := []string{"a", "ab", "abc", "b", "*", "a~", "ab~", "abc~", "b~", "*~", "~"}
	outcomes := map[string]int{}
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		var bindings []*api.AclBinding
		for range r.IntN(40) {
			bindings = append(bindings, &api.AclBinding{
				Principal: pick(r, "User:ada", "User:bob", "User:*", "Group:ada"), Host: pick(r, "*", "*", "10.0.0.1", "10.0.0.2", "10.0.0.9/24", "fd00::/64", "::/0"),
				Kind: pick(r, Topics, Groups), Name: pick(r, names[:5]...), Prefix: r.IntN(2) == 0,
				Operation: api.AclOperation(All + Operation(r.IntN(10))), Deny: r.IntN(4) == 0,
			})
		}
		policy, c := NewPolicy(nil, bindings), Client{"ada", netip.MustParseAddr(pick(r, "10.0.0.1", "10.0.1.1", "fd00::1"))}
		for wanted := Read; wanted <= AlterConfigs; wanted++ {
			some, every := false, true
			for _, name := range names {
				want := decide(bindings, c, wanted, Resource{Topics, name})
				if got := policy.Rights(c, Resource{Topics, name}).Allowed().Has(wanted); got != want {
					t.Fatalf("seed %d: %v may %v %q: %t, by %v", seed, c, wanted, name, got, bindings)
				}
				some, every = some || want, every && want
			}
			if policy.OnSome(c, wanted, Topics) != some || policy.OnEvery(c, Topics).Has(wanted) != every {
				t.Fatalf("seed %d: %v may %v some topic: %t, and every one: %t, by %v", seed, c, wanted, some, every, bindings)
			}
			outcomes[fmt.Sprint(some, every)]++
		}
	}
	if len(outcomes) != 3 {
		t.Errorf("the seeds led only to %v", outcomes)
	}
}

func TestAGrantAllowsWhatItsEquivalentsDo(t *testing.T) {
	kinds := []api.ResourceKind{Topics, Groups, TransactionalIDs}
	resources, grants := []Resource{{Cluster, ClusterName}}, []*api.Acl{}
	for permission := api.Permission_PERMISSION_READ; permission <= api.Permission_PERMISSION_ADMIN; permission++ {
		grants = append(grants, &api.Acl{Permission: permission, Kind: Cluster})
		for _, kind := range kinds {
			grants = append(grants, &api.Acl{Permission: permission, Kind: kind, Name: "a"},
				&api.Acl{Permission: permission, Kind: kind, Name: "a", Prefix: true}, &api.Acl{Permission: permission, Kind: kind, Prefix: true})
			resources = append(resources, Resource{kind, "a"}, Resource{kind, "ab"}, Resource{kind, "b"})
		}
	}
	ada := Client{User: "ada"}
	for _, grant := range grants {
		equivalents := Equivalents("ada", grant)
		for _, b := range equivalents {
			if err := Check(b); err != nil {
				t.Errorf("%v stands for %v: %v", grant, b, err)
			}
		}
		granted, bound := NewPolicy([]*api.User{{Name: "ada", Acls: []*api.Acl{grant}}}, nil), NewPolicy(nil, equivalents)
		for _, r := range resources {
			if a, b := granted.Rights(ada, r).Allowed(), bound.Rights(ada, r).Allowed(); a != b {
				t.Errorf("%v allows %b on %v, and its equivalents %b", grant, a, r, b)
			}
		}
	}
}

func TestAGrantOnTheGroupNamedLikeTheWildcardCoversNoOther(t *testing.T) {
	grant := &api.Acl{Permission: api.Permission_PERMISSION_ADMIN, Kind: Groups, Name: Wildcard}
	policy, ada := NewPolicy([]*api.User{{Name: "ada", Acls: []*api.Acl{grant}}}, nil), Client{User: "ada"}
	if !policy.Rights(ada, Resource{Groups, Wildcard}).Allowed().Has(Read) || policy.Rights(ada, Resource{Groups, "g"}).Allowed() != 0 || Equivalents("ada", grant) != nil {
		t.Error("the name was taken for a pattern")
	}
}

func crowded(count int) *Policy {
	var bindings []*api.AclBinding
	for i := range count {
		bindings = append(bindings, &api.AclBinding{
			Principal: []string{"User:ada", "User:*", fmt.Sprint("User:", i)}[i%3], Host: []string{"*", fmt.Sprintf("10.0.%d.%d", i>>8, i&255)}[i/3%2],
			Kind: Topics, Name: fmt.Sprintf("topic-%05d", i), Prefix: i%2 == 0, Operation: api.AclOperation(Write),
		})
	}
	return NewPolicy(nil, bindings)
}

func TestACheckAllocatesNothing(t *testing.T) {
	policy, c := crowded(100), Client{"ada", netip.MustParseAddr("10.0.0.3")}
	if allocations := testing.AllocsPerRun(10, func() {
		if !policy.Rights(c, Resource{Topics, "topic-00003"}).Allowed().Has(Write) {
			t.Error("the write is refused")
		}
	}); allocations > 0 {
		t.Errorf("a check allocates %v times", allocations)
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, count := range []int{10, 20_000} {
		policy, c := crowded(count), Client{"ada", netip.MustParseAddr("10.0.0.3")}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				policy.Rights(c, Resource{Topics, "topic-00003"})
			}
		})
	}
}

func FuzzAnAcceptedHostMatchesItsOwnAddress(f *testing.F) {
	for _, host := range []string{"*", "10.0.0.1", "10.1.2.3/8", "0:0:0:0:0:0:0:1", "::ffff:10.0.0.1", "::ffff:10.0.0.0/104", "fe80::1%eth0", "localhost", ""} {
		f.Add(host)
	}
	f.Fuzz(func(t *testing.T, host string) {
		b := &api.AclBinding{Principal: "User:*", Host: host, Kind: Topics, Name: "t", Operation: api.AclOperation(Read), Deny: true}
		if Check(b) != nil {
			return
		}
		text, _, _ := strings.Cut(strings.Replace(host, Wildcard, "::1", 1), "/")
		c := Client{"ada", netip.MustParseAddr(text).Unmap().WithZone("")}
		if !NewPolicy(nil, []*api.AclBinding{b}).Rights(c, Resource{Topics, "t"}).Denied.Has(Read) {
			t.Errorf("a denial for %q was accepted, and does not apply to %v", host, c.Address)
		}
	})
}
