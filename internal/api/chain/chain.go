// Package chain is the path that every client's request takes, in every protocol: authorise, admit, record.
//
// A front end describes a request in an [access.Request], and says in [Steps] what the first two steps are for it.
// The resources that a request names may be known only once it has been admitted and read, and Kafka refuses them
// one by one, so they can also be checked later, with [access.Request.Check]. That notes each refusal in the
// request, and nothing is counted or logged until the last step.
//
// A gRPC stream is a request, and so is each write and each subscription in it. Kafka's login comes
// before any request of its connection, so it is only recorded.
package chain

import "github.com/millpond-log/millpond/internal/security/access"

// Chain is shared by a broker's front ends.
type Chain struct {
	// Guard logs callers in, and keeps the record.
	Guard *access.Guard
}

// Steps are the parts of the chain that depend on the protocol and the operation.
type Steps struct {
	// Authorize logs the caller in if need be, and decides whether it may go on.
	// If it is nil, the operation is for the cluster's admins.
	Authorize func() error
	// Admit waits for what the request needs of the broker: memory, a goroutine or a turn. It
	// comes second, so that strangers use none of those. It is nil if the request has them already.
	Admit func() error
}

// Serve takes a request through the whole chain, and does its work if it may.
func (c *Chain) Serve(r *access.Request, steps Steps, work func() error) error {
	defer c.End(r)
	if err := c.Begin(r, steps); err != nil {
		return err
	}
	return work()
}

// Begin authorises and admits a request that ends on another goroutine. Whatever it returns, call End.
func (c *Chain) Begin(r *access.Request, steps Steps) (err error) {
	if steps.Authorize != nil {
		err = steps.Authorize()
	} else {
		err = r.Check(access.All, access.Cluster)
	}
	if err != nil || steps.Admit == nil {
		return err
	}
	return steps.Admit()
}

// End records a request. Call it before the client is told of a refusal, so that the metrics have it by then.
func (c *Chain) End(r *access.Request) { c.Guard.Record(r) }
