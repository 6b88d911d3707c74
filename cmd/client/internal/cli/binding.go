package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

// bindingChange adds or removes ACLs of Kafka's kind.
type bindingChange struct {
	remove, deny bool
	resources    aclResources
	hosts        []string
}

func (c *bindingChange) bind(flags *pflag.FlagSet) {
	c.resources.bind(flags, "the cluster")
	flags.StringArrayVar(&c.hosts, "host", nil, "only for clients at this `ADDRESS`, or in a network such as 10.0.0.0/8; can be repeated")
	if c.remove {
		flags.BoolVar(&c.deny, "deny", false, "remove what 'acl deny' added, in place of what 'acl allow' did")
	}
}

var parseOperation = func() func(string) (client.Operation, error) {
	var choices []choice[client.Operation]
	for _, operation := range []client.Operation{
		client.OperationRead, client.OperationWrite, client.OperationCreate, client.OperationDelete, client.OperationAlter, client.OperationDescribe,
		client.OperationDescribeConfigs, client.OperationAlterConfigs, client.OperationIdempotentWrite, client.OperationClusterAction,
		client.OperationCreateTokens, client.OperationDescribeTokens, client.OperationTwoPhaseCommit, client.OperationAll,
	} {
		choices = append(choices, choice[client.Operation]{string(operation), operation})
	}
	return oneOf(choices...)
}()

const userPrincipal = "User:"

// principalOf takes a user's name, '*', or a principal as Kafka writes it.
func principalOf(user string) string {
	if strings.Contains(user, ":") {
		return user
	}
	return userPrincipal + user
}

func (c *bindingChange) bindings(user, words string) (bindings []client.Binding, _ error) {
	resources, err := c.resources.list()
	if err != nil {
		return nil, err
	}
	hosts := c.hosts
	switch {
	case user == "":
		return nil, misuse("USER is empty; write '*' for all users")
	case !c.remove && !strings.HasPrefix(principalOf(user), userPrincipal): // such a denial would deny nobody
		return nil, misuse("%q could never match a client: write a user's name, User:NAME or '*'", user)
	case slices.Contains(hosts, ""): // an unset shell variable would open every host
		return nil, misuse("a host is empty; leave --host out for all hosts")
	case len(hosts) == 0:
		hosts = []string{""}
	}
	for word := range strings.SplitSeq(words, ",") {
		operation, err := parseOperation(word)
		if err != nil {
			return nil, misuse("an operation is %q; %w", word, err)
		}
		for _, r := range resources {
			if r.Prefix && r.Name == "" {
				r.Name, r.Prefix = "*", false
			}
			for _, host := range hosts {
				bindings = append(bindings, client.Binding{
					Principal: principalOf(user), Deny: c.deny, Operation: operation, Kind: r.Kind, Name: r.Name, Prefix: r.Prefix, Host: host,
				})
			}
		}
	}
	return bindings, nil
}

func (c *bindingChange) run(ctx context.Context, e *env, args []string) error {
	bindings, err := c.bindings(args[0], args[1])
	if err != nil {
		return err
	}
	change := e.client.CreateBindings
	if c.remove {
		change = e.client.DeleteBindings
	}
	if err := awaitDone(e, func() error { return change(ctx, bindings...) }); err != nil {
		return err
	}
	return printACLsOf(ctx, e, args[0])
}

func recordBinding(b client.Binding) aclRecord {
	r := aclRecord{User: b.Principal, Permission: allowPermission, Operation: b.Operation, Kind: b.Kind, Name: b.Name, Prefix: b.Prefix, Host: b.Host}
	if name, ok := strings.CutPrefix(b.Principal, userPrincipal); ok && !strings.Contains(name, ":") {
		r.User = name
	}
	if b.Deny {
		r.Permission = denyPermission
	}
	if b.Name == "*" && !b.Prefix { // as a grant has it
		r.Name, r.Prefix = "", true
	}
	return r
}
