package access

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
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

// ip returns the client's address as ACLs have it.
func (r *Request) ip() netip.Addr {
	if r.Address == nil {
		return netip.Addr{}
	}
	parsed, _ := netip.ParseAddrPort(r.Address.String()) // what is not an IP address is in no network
	return parsed.Addr().Unmap().WithZone("")
}

// HidesTopic reports whether a topic's name must be kept from the caller.
func (r *Request) HidesTopic(name string) bool { return !r.Caller.Allows(Describe, Topic(name)) }
