package access

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Request is who asks for what, in any protocol. Only one goroutine at a time may check it.
type Request struct {
	// Protocol is "gRPC", "Kafka" or "HTTP", and Operation that protocol's name for the method, API or path.
	Protocol, Operation string
	Address             net.Addr
	// ClientID is what the client calls itself, if its protocol has that.
	ClientID string
	// Caller is nil until it has logged in.
	Caller *Caller

	// resources has the first few that have been checked. It is an array so that a check allocates nothing.
	resources [4]Resource
	// refusal is the first that Record has yet to see, and user the one whose login it was for.
	refusal               error
	user                  string
	failedLogins, denials uint32
}

type requestKey struct{}

// WithRequest returns a context for [RequestOf].
func WithRequest(ctx context.Context, r *Request) context.Context {
	return context.WithValue(ctx, requestKey{}, r)
}

// RequestOf returns the client's request that a context serves. It is nil
// for the broker's own work, and for a request that another broker has forwarded.
func RequestOf(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// HidesTopic reports whether a topic's name must be kept from the client that ctx serves.
func HidesTopic(ctx context.Context, name string) bool {
	r := RequestOf(ctx)
	return r != nil && r.HidesTopic(name)
}

// Signature adds what the broker knows of the client that ctx serves to what that says of itself.
func Signature(ctx context.Context, claimed string) string {
	claimed = cmp.Or(claimed, "unknown")
	r := RequestOf(ctx)
	if r == nil {
		return claimed
	}
	if name := r.Caller.Name(); name != "" {
		claimed = fmt.Sprintf("%s (%s)", name, claimed)
	}
	return claimed + " from " + r.Host()
}

// Host returns the client's IP address.
func (r *Request) Host() string {
	host, _, _ := net.SplitHostPort(r.Address.String())
	return host
}

// Check returns nil, or a refusal: errcode.Denied, the error of [Caller.Valid], or
// errcode.Unavailable if this node may not have heard of a change.
func (r *Request) Check(wanted Operation, resource Resource) error {
	if i := slices.Index(r.resources[:], Resource{}); i >= 0 && !slices.Contains(r.resources[:i], resource) {
		r.resources[i] = resource
	}
	c := r.Caller
	if c.Allows(wanted, resource) {
		// A node that is cut off serves records by the ACLs that it has. A change would wait for the cluster, and outlive them.
		if wanted.administers() && c.salt != nil && !c.guard.users.CaughtUp() {
			return errStarting
		}
		return nil
	}
	if err := c.Valid(); err != nil {
		return err
	}
	return c.guard.refuse(r, &r.denials, errcode.New(errcode.Denied, "user %q lacks the %s permission on %s", c.name, wanted, resource))
}

// CheckProduce is Check for a write, whose transactional id may be empty.
func (r *Request) CheckProduce(topic, transactionalID string) error {
	if err := r.Check(Write, Topic(topic)); err != nil || transactionalID == "" {
		return err
	}
	return r.Check(Write, TransactionalID(transactionalID))
}

// CheckProducer is Check for writing to at least one topic, whichever that is.
func (r *Request) CheckProducer() error {
	c := r.Caller
	acls, all, err := c.rights()
	writes := func(acl *api.Acl) bool { return allows(acl, Write, Topic(acl.GetName())) }
	if err != nil || all || slices.ContainsFunc(acls, writes) {
		return err
	}
	return c.guard.refuse(r, &r.denials, errcode.New(errcode.Denied, "user %q lacks the write permission on any topic", c.name))
}

// CheckCreate is Check for creating a topic, which Create on the cluster allows too.
func (r *Request) CheckCreate(topic string, config map[string]string) error {
	resource := Topic(topic)
	if r.Caller.Allows(Create, Cluster) {
		resource = Cluster
	}
	if err := r.Check(Create, resource); err != nil {
		return err
	}
	return r.checkProtection(config)
}

// CheckConfigure is Check for changing a topic's configs.
func (r *Request) CheckConfigure(topic string, config map[string]string) error {
	if err := r.Check(AlterConfigs, Topic(topic)); err != nil {
		return err
	}
	return r.checkProtection(config)
}

// checkProtection covers the groups that a config protects. That stops a group's deletion, so it must not be a stranger's.
func (r *Request) checkProtection(config map[string]string) error {
	// The service refuses a value that does not parse.
	parsed, _ := topicconfig.Parse(map[string]string{topicconfig.ProtectGroupsKey: config[topicconfig.ProtectGroupsKey]})
	for _, group := range parsed.ProtectedGroups() {
		if err := r.Check(Describe, Group(group)); err != nil {
			return err
		}
	}
	return nil
}

// HidesTopic reports whether a topic's name must be kept from the caller.
func (r *Request) HidesTopic(name string) bool { return !r.Caller.Allows(Describe, Topic(name)) }
