package access

import (
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
)

const logInterval = 10 * time.Second

// refuse notes a refusal in a request, for Record. Clients do not retry one, so a node that may be behind gives none.
func (g *Guard) refuse(r *Request, count *uint32, err error) error {
	if !g.users.Current() {
		return errcode.New(errcode.Unavailable, "this broker cannot confirm its users and ACLs at the moment; by those that it has, %v", err)
	}
	*count++
	if r.refusal == nil {
		r.refusal = err
	}
	return err
}

// Record counts a request's refusals, each once however often it is called, and logs a sample of them.
func (g *Guard) Record(r *Request) {
	if r.refusal == nil {
		return
	}
	g.failedLogins.Add(uint64(r.failedLogins))
	g.denials.Add(uint64(r.denials))
	if now, last := time.Now().UnixNano(), g.loggedAt.Load(); time.Duration(now-last).Abs() > logInterval && g.loggedAt.CompareAndSwap(last, now) {
		if r.Caller != nil {
			r.user = r.Caller.Name()
		}
		resources := slices.DeleteFunc(slices.Clone(r.resources[:]), func(named Resource) bool { return named == Resource{} })
		g.logger.Warn("refused a client", "user", r.user, "reason", r.refusal.Error(), "protocol", r.Protocol, "operation", fmt.Sprintf("%.255s", r.Operation),
			"resources", fmt.Sprint(resources), "client", fmt.Sprint(r.Address), "client_id", fmt.Sprintf("%.255s", r.ClientID))
	}
	r.refusal, r.failedLogins, r.denials = nil, 0, 0
}

// Refusals counts the logins that have failed and the requests that ACLs have denied.
func (g *Guard) Refusals() (failedLogins, denials uint64) {
	return g.failedLogins.Load(), g.denials.Load()
}
