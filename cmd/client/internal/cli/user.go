package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/input"
)

// userPassword gives a password to a new user or to one that exists.
type userPassword struct{ create, fromStdin bool }

func (c *userPassword) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.fromStdin, "password-stdin", false, "take the password from standard input, in place of a random one")
}

func (c *userPassword) run(ctx context.Context, e *env, args []string) (err error) {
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
	Name string     `json:"name"`
	ACLs aclRecords `json:"acls"`
}

func recordUser(user client.User) userRecord {
	return userRecord{user.Name, listOf(user.ACLs, func(a client.ACL) aclRecord {
		return aclRecord{user.Name, a.Permission, a.Kind, a.Name, a.Prefix}
	})}
}

type userRecords []userRecord

func (r userRecords) writeText(w io.Writer) {
	fmt.Fprintln(w, "NAME\tACLS")
	for _, user := range r {
		fmt.Fprintf(w, "%s\t%d\n", user.Name, len(user.ACLs))
	}
}

func listUsers(ctx context.Context, e *env) (userRecords, error) {
	users, err := awaitList(ctx, e, e.client.ListUsers)
	return listOf(users, recordUser), err
}

func findUser(ctx context.Context, e *env, name string) (userRecord, error) {
	users, err := listUsers(ctx, e)
	if err != nil {
		return userRecord{}, err
	}
	i := slices.IndexFunc(users, func(user userRecord) bool { return user.Name == name })
	if i < 0 {
		return userRecord{}, fmt.Errorf("%w %q", client.ErrUnknownUser, name)
	}
	return users[i], nil
}

func userList(ctx context.Context, e *env, _ []string) (report, error) {
	return listUsers(ctx, e)
}

type userDelete struct{ guard }

func (c *userDelete) run(ctx context.Context, e *env, args []string) error {
	user, err := findUser(ctx, e, args[0])
	if err != nil {
		return err
	}
	if approved, err := c.approve(ctx, e, deletedUser{planned, user}); !approved {
		return err
	}
	if err := awaitDone(e, func() error { return e.client.DeleteUser(ctx, user.Name) }); err != nil {
		return err
	}
	return e.print(deletedUser{userRecord: user})
}

type deletedUser struct {
	stage
	userRecord
}

func (r deletedUser) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s user %q and its %s.\n", r.verb("delete", "Deleted"), r.Name, plural(len(r.ACLs), "ACL"))
}
