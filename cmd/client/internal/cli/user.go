package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/input"
)

// userPassword gives a password to a new user or to one that exists.
type userPassword struct {
	create, fromStdin bool
	mechanism         option[client.Mechanism]
	iterations        option[int32]
}

var parseMechanism = oneOf([]choice[client.Mechanism]{{string(client.ScramSHA256), client.ScramSHA256}, {string(client.ScramSHA512), client.ScramSHA512}}...)

func (c *userPassword) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.fromStdin, "password-stdin", false, "take the password from standard input, in place of a random one")
	if !c.create {
		c.mechanism.bind(flags, "mechanism", "", "set it only for `SCRAM-SHA-256` or SCRAM-SHA-512, and for logins without SCRAM", parseMechanism)
		c.iterations.bind(flags, "iterations", "", "with --mechanism, hash it `N` times, from 4096 to the default of 16384", between[int32](4096, 16384))
	}
}

func (c *userPassword) run(ctx context.Context, e *env, args []string) (err error) {
	if c.iterations.given && !c.mechanism.given {
		return misuse("--iterations needs --mechanism")
	}
	r := passwordSet{User: args[0]}
	password := rand.Text()
	if !c.fromStdin {
		r.Password = password
	} else if e.InIsTerminal {
		return misuse("--password-stdin would show the password as it is typed; pipe it in, or redirect a file")
	} else if password, err = firstLine(input.Interruptible(ctx, e.In)); err != nil {
		return fmt.Errorf("standard input: %w", err)
	}
	set, done := e.client.SetPassword, "User %q has a new password; clients with the old one are refused."
	if c.create {
		set, done = e.client.CreateUser, "Created user %q, who may do nothing until 'client acl grant' allows it."
	} else if c.mechanism.given {
		// SetCredential would take a misspelt name for a new user.
		if _, err := findUser(ctx, e, r.User); err != nil {
			return err
		}
		done = "User %q has a new password; the other mechanism keeps the one that it had."
		set = func(ctx context.Context, user, password string) error {
			return e.client.SetCredential(ctx, user, password, client.Credential{Mechanism: c.mechanism.value, Iterations: c.iterations.value})
		}
	}
	err = awaitDone(e, func() error { return set(ctx, r.User, password) })
	if errors.Is(err, client.ErrOutcomeUnknown) {
		return advisedError{err, "The user may now have a password that was not shown. Set one with 'client user password NAME'."}
	} else if err != nil {
		return err
	}
	e.Notef(done, r.User)
	return e.print(r)
}

// passwordSet is only the password as text, so that it can be redirected to a file.
type passwordSet struct {
	User     string `json:"user"`
	Password string `json:"password,omitempty"`
}

func (r passwordSet) writeText(w io.Writer) {
	if r.Password != "" {
		fmt.Fprintln(w, r.Password)
	}
}

type userRecord struct {
	Name        string             `json:"name"`
	ACLs        aclRecords         `json:"acls"`
	Credentials []credentialRecord `json:"credentials"`
}

type credentialRecord struct {
	Mechanism  client.Mechanism `json:"mechanism"`
	Iterations int32            `json:"iterations"`
}

func recordUser(user client.User, acls aclRecords) userRecord {
	return userRecord{user.Name, append(aclRecords{}, acls...), listOf(user.Credentials, func(c client.Credential) credentialRecord { return credentialRecord(c) })}
}

type userRecords []userRecord

func (r userRecords) writeText(w io.Writer) {
	fmt.Fprintln(w, "NAME\tACLS\tMECHANISMS")
	for _, user := range r {
		mechanisms := listOf(user.Credentials, func(c credentialRecord) string { return string(c.Mechanism) })
		fmt.Fprintf(w, "%s\t%d\t%s\n", user.Name, len(user.ACLs), cmp.Or(strings.Join(mechanisms, ","), "-"))
	}
}

func (r userRecords) find(name string) (userRecord, error) {
	i := slices.IndexFunc(r, func(user userRecord) bool { return user.Name == name })
	if i < 0 {
		return userRecord{}, fmt.Errorf("%w %q", client.ErrUnknownUser, name)
	}
	return r[i], nil
}

func findUser(ctx context.Context, e *env, name string) (userRecord, error) {
	users, _, err := listAccess(ctx, e)
	if err != nil {
		return userRecord{}, err
	}
	return users.find(name)
}

func userList(ctx context.Context, e *env, _ []string) (report, error) {
	users, _, err := listAccess(ctx, e)
	return users, err
}

type userDelete struct {
	guard
	mechanism option[client.Mechanism]
}

func (c *userDelete) bind(flags *pflag.FlagSet) {
	c.guard.bind(flags)
	c.mechanism.bind(flags, "mechanism", "", "delete only the password for `SCRAM-SHA-256` or SCRAM-SHA-512, and no ACL", parseMechanism)
}

func (c *userDelete) run(ctx context.Context, e *env, args []string) error {
	user, err := findUser(ctx, e, args[0])
	if err != nil {
		return err
	}
	// Only a grant keeps a user that has lost its last password.
	userGoes := len(user.Credentials) == 1 && !slices.ContainsFunc(user.ACLs, func(a aclRecord) bool { return a.Operation == "" })
	user.ACLs = slices.DeleteFunc(user.ACLs, func(a aclRecord) bool { return c.mechanism.given || a.Permission == denyPermission })
	remove := func() error { return e.client.DeleteUser(ctx, user.Name) }
	if c.mechanism.given {
		user.Credentials = slices.DeleteFunc(user.Credentials, func(has credentialRecord) bool { return has.Mechanism != c.mechanism.value })
		if len(user.Credentials) == 0 {
			return advisedError{
				ofKind(client.ErrUnknownUser, fmt.Errorf("user %q has no password for %s", user.Name, c.mechanism.value)),
				"See each user's mechanisms with 'client user list'.",
			}
		}
		remove = func() error { return e.client.DeleteCredential(ctx, user.Name, c.mechanism.value) }
	}
	if approved, err := c.approve(ctx, e, deletedUser{planned, user, c.mechanism.value, userGoes}); !approved {
		return err
	}
	if err := awaitDone(e, remove); err != nil {
		return err
	}
	return e.print(deletedUser{userRecord: user, Mechanism: c.mechanism.value, userGoes: userGoes})
}

// deletedUser has only the ACLs and credentials that go.
type deletedUser struct {
	stage
	userRecord
	Mechanism client.Mechanism `json:"mechanism,omitempty"`
	userGoes  bool             // with that mechanism's password
}

func (r deletedUser) writeText(w io.Writer) {
	if r.Mechanism != "" {
		fmt.Fprintf(w, "%s the %s password of user %q.\n", r.verb("delete", "Deleted"), r.Mechanism, r.Name)
		if r.userGoes {
			fmt.Fprintln(w, "That is its last password and it has no grant, so the user goes too. Its bindings stay, for any later user of that name.")
		}
		return
	}
	fmt.Fprintf(w, "%s user %q and its %s.\n", r.verb("delete", "Deleted"), r.Name, plural(len(r.ACLs), "ACL"))
}
