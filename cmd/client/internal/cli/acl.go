package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

type aclChange struct {
	revoke              bool
	topics, groups, ids []string
	cluster, prefix     bool
}

func (c *aclChange) bind(flags *pflag.FlagSet) {
	flags.StringArrayVar(&c.topics, "topic", nil, "a topic's `NAME`; can be repeated")
	flags.StringArrayVar(&c.groups, "group", nil, "a group's `NAME`; can be repeated")
	flags.StringArrayVar(&c.ids, "txn-id", nil, "a transactional `ID`; can be repeated")
	flags.BoolVar(&c.prefix, "prefix", false, "cover every name that begins with those; '*' in place of a name covers all")
	flags.BoolVar(&c.cluster, "cluster", false, "the cluster: read is for status, metrics and the console, and admin allows everything")
}

var parsePermission = oneOf([]choice[client.Permission]{
	{"read", client.PermissionRead}, {"write", client.PermissionWrite}, {"admin", client.PermissionAdmin},
}...)

func (c *aclChange) acls(word string) (acls []client.ACL, _ error) {
	permission, err := parsePermission(word)
	if err != nil {
		return nil, misuse("PERMISSION is %q; %w", word, err)
	}
	for _, named := range []struct {
		kind  client.ResourceKind
		names []string
	}{{client.ResourceTopic, c.topics}, {client.ResourceGroup, c.groups}, {client.ResourceTransactionalID, c.ids}} {
		for _, name := range named.names {
			switch {
			case name == "": // as a prefix, an unset shell variable would open everything
				return nil, misuse("a name is empty; write '*' for all names")
			case name == "*":
				acls = append(acls, client.ACL{Permission: permission, Kind: named.kind, Prefix: true})
			case strings.HasSuffix(name, "*"):
				return nil, misuse("%q is no pattern; write %q and add --prefix", name, strings.TrimRight(name, "*"))
			default:
				acls = append(acls, client.ACL{Permission: permission, Kind: named.kind, Name: name, Prefix: c.prefix})
			}
		}
	}
	if c.cluster {
		acls = append(acls, client.ACL{Permission: permission, Kind: client.ResourceCluster})
	}
	if len(acls) == 0 {
		return nil, misuse("name a resource with --topic, --group, --txn-id or --cluster")
	}
	return acls, nil
}

// run prints all that the user is left with, since another ACL may still allow what was revoked.
func (c *aclChange) run(ctx context.Context, e *env, args []string) error {
	acls, err := c.acls(args[1])
	if err != nil {
		return err
	}
	change := e.client.Grant
	if c.revoke {
		change = e.client.Revoke
	}
	if err := awaitDone(e, func() error { return change(ctx, args[0], acls...) }); err != nil {
		return err
	}
	user, err := findUser(ctx, e, args[0])
	if err != nil {
		e.Notef("The change is made, but the user's ACLs cannot be listed: %v", err)
		return nil
	}
	return e.print(user.ACLs)
}

func aclList(ctx context.Context, e *env, args []string) (report, error) {
	if len(args) > 0 {
		user, err := findUser(ctx, e, args[0])
		return user.ACLs, err
	}
	users, err := listUsers(ctx, e)
	all := aclRecords{}
	for _, user := range users {
		all = append(all, user.ACLs...)
	}
	return all, err
}

type aclRecord struct {
	User       string              `json:"user"`
	Permission client.Permission   `json:"permission"`
	Kind       client.ResourceKind `json:"kind"`
	Name       string              `json:"name"`
	Prefix     bool                `json:"prefix"`
}

type aclRecords []aclRecord

func (r aclRecords) writeText(w io.Writer) {
	fmt.Fprintln(w, "USER\tPERMISSION\tKIND\tNAME\tMATCH")
	for _, a := range r {
		name, match := printable(a.Name), "exact"
		switch {
		case a.Kind == client.ResourceCluster:
			name, match = "-", "-"
		case a.Name == "":
			name, match = "*", "all"
		case a.Prefix:
			match = "prefix"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", a.User, a.Permission, strings.ReplaceAll(string(a.Kind), "_", " "), name, match)
	}
}
