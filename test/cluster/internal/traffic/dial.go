package traffic

import (
	"context"
	"fmt"
	"net"
	"slices"
)

// A dialer opens a connection to a broker.
type dialer = func(ctx context.Context, address string) (net.Conn, error)

// bootstrap returns what to give a client as its seeds, and as its dialer if it needs one.
//
// On a network of the caller's, the seeds are names that follow the brokers, as an operator's
// DNS records do. So a client can outlive a change of every address, though it must still notice.
func (w *Workload) bootstrap(brokers func() []string) (seeds []string, dial dialer) {
	if w.Dial == nil {
		return brokers(), nil
	}
	for i := range brokers() {
		seeds = append(seeds, fmt.Sprintf("seed%d.invalid:1", i))
	}
	return seeds, func(ctx context.Context, address string) (net.Conn, error) {
		if i := slices.Index(seeds, address); i >= 0 {
			present := brokers()
			address = present[i%len(present)]
		}
		return w.Dial(ctx, address)
	}
}
