package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

// aclResources is the flags that say what an ACL is on.
type aclResources struct {
	topics, groups, ids []string
	cluster, prefix     bool
}

func (c *aclResources) bind(flags *pflag.FlagSet, clusterUsage string) {
	flags.StringArrayVar(&c.topics, "topic", nil, "a topic's `NAME`; can be repeated")
	flags.StringArrayVar(&c.groups, "group", nil, "a group's `NAME`; can be repeated")
	flags.StringArrayVar(&c.ids, "txn-id", nil, "a transactional `ID`; can be repeated")
	flags.BoolVar(&c.prefix, "prefix", false, "cover every name that begins with those; '*' in place of a name covers all")
	flags.BoolVar(&c.cluster, "cluster", false, clusterUsage)
}

// list returns ACLs that lack a permission.
func (c *aclResources) list() (acls []client.ACL, _ error) {
	for _, named := range []struct {
		kind  client.ResourceKind
		names []string
	}{{client.ResourceTopic, c.topics}, {client.ResourceGroup, c.groups}, {client.ResourceTransactionalID, c.ids}} {
		for _, name := range named.names {
			switch {
			case name == "": // as a prefix, an unset shell variable would open everything
				return nil, misuse("a name is empty; write '*' for all names")
			case name == "*":
				acls = append(acls, client.ACL{Kind: named.kind, Prefix: true})
			case strings.HasSuffix(name, "*"):
				return nil, misuse("%q is no pattern; write %q and add --prefix", name, strings.TrimRight(name, "*"))
			default:
				acls = append(acls, client.ACL{Kind: named.kind, Name: name, Prefix: c.prefix})
			}
		}
	}
	if c.cluster {
		acls = append(acls, client.ACL{Kind: client.ResourceCluster})
	}
	if len(acls) == 0 {
		return nil, misuse("name a resource with --topic, --group, --txn-id or --cluster")
	}
	return acls, nil
}

// aclChange grants or revokes.
type aclChange struct {
	revoke    bool
	resources aclResources
}

func (c *aclChange) bind(flags *pflag.FlagSet) {
	c.resources.bind(flags, "the cluster: read is for status, metrics and the console, and admin allows everything")
}

var parsePermission = oneOf([]choice[client.Permission]{
	{"read", client.PermissionRead}, {"write", client.PermissionWrite}, {"admin", client.PermissionAdmin},
}...)

func (c *aclChange) run(ctx context.Context, e *env, args []string) error {
	permission, err := parsePermission(args[1])
	if err != nil {
		return misuse("PERMISSION is %q; %w", args[1], err)
	}
	acls, err := c.resources.list()
	if err != nil {
		return err
	}
	for i := range acls {
		acls[i].Permission = permission
	}
	change := e.client.Grant
	if c.revoke {
		change = e.client.Revoke
	}
	if err := awaitDone(e, func() error { return change(ctx, args[0], acls...) }); err != nil {
		return err
	}
	return printACLsOf(ctx, e, args[0])
}

// printACLsOf prints all that applies to a user after a change, since another ACL may still allow what was taken back.
func printACLsOf(ctx context.Context, e *env, user string) error {
	_, all, err := listAccess(ctx, e)
	if err != nil {
		e.Notef("The change is made, but the user's ACLs cannot be listed: %v", err)
		return nil
	}
	return e.print(all.of(user, "*"))
}

func aclList(ctx context.Context, e *env, args []string) (report, error) {
	users, all, err := listAccess(ctx, e)
	if err != nil || len(args) == 0 {
		return all, err
	}
	if _, err := users.find(args[0]); err != nil && args[0] != "*" && len(all.of(args[0])) == 0 {
		return nil, err
	}
	return all.of(args[0], "*"), nil
}

// listAccess returns the users, and by user every grant and binding, whether or not its user exists.
func listAccess(ctx context.Context, e *env) (userRecords, aclRecords, error) {
	users, err := awaitList(ctx, e, e.client.ListUsers)
	if err != nil {
		return nil, nil, err
	}
	bindings, err := awaitList(ctx, e, e.client.ListBindings)
	all := aclRecords{}
	for _, user := range users {
		for _, a := range user.ACLs {
			all = append(all, aclRecord{User: user.Name, Permission: a.Permission, Kind: a.Kind, Name: a.Name, Prefix: a.Prefix})
		}
	}
	all = append(all, listOf(bindings, recordBinding)...)
	slices.SortStableFunc(all, func(a, b aclRecord) int { return strings.Compare(a.User, b.User) })
	byUser := map[string]aclRecords{}
	for _, a := range all {
		byUser[a.User] = append(byUser[a.User], a)
	}
	return listOf(users, func(user client.User) userRecord { return recordUser(user, byUser[user.Name]) }), all, err
}

// A binding has one of these as its permission, so that a program that knows only grants takes none for a grant.
const (
	allowPermission client.Permission = "allow"
	denyPermission  client.Permission = "deny"
)

type aclRecord struct {
	User       string              `json:"user"`
	Permission client.Permission   `json:"permission"`
	Operation  client.Operation    `json:"operation,omitempty"`
	Kind       client.ResourceKind `json:"kind"`
	Name       string              `json:"name"`
	Prefix     bool                `json:"prefix"`
	Host       string              `json:"host,omitempty"`
}

type aclRecords []aclRecord

func (r aclRecords) of(users ...string) aclRecords {
	return slices.DeleteFunc(slices.Clone(r), func(a aclRecord) bool {
		return !slices.ContainsFunc(users, func(user string) bool { return principalOf(user) == principalOf(a.User) })
	})
}

func (r aclRecords) writeText(w io.Writer) {
	fmt.Fprintln(w, "USER\tPERMISSION\tKIND\tNAME\tMATCH")
	for _, a := range r {
		permission, name, match := string(a.Permission), printable(a.Name), "exact"
		if a.Operation != "" {
			permission += " " + string(a.Operation)
		}
		if a.Host != "" {
			permission += " from " + a.Host
		}
		switch {
		case a.Kind == client.ResourceCluster:
			name, match = "-", "-"
		case a.Name == "":
			name, match = "*", "all"
		case a.Prefix:
			match = "prefix"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", printable(a.User), permission, strings.ReplaceAll(string(a.Kind), "_", " "), name, match)
	}
}
