package cluster

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/grpc/health/grpc_health_v1"
)

// A role is where a broker stands in the cluster.
type role int

const (
	member role = iota
	spare
	forgotten
)

// Join starts spare brokers with --join, and waits until the cluster has
// registered them. From then on they are in [Cluster.IDs].
func (c *Cluster) Join(ctx context.Context, ids ...int) error {
	if err := c.Restart(ctx, ids...); err != nil {
		return err
	}
	for _, id := range ids {
		err := c.poll(ctx, fmt.Sprintf("broker %d to join", id), func(ctx context.Context) error {
			health, err := grpc_health_v1.NewHealthClient(c.broker(id).conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
			if err == nil && health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
				err = fmt.Errorf("it is %v", health.GetStatus())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Wipe kills a broker and deletes its data directory. [Cluster.Restart] then
// starts it on an empty disk, with its old command line.
func (c *Cluster) Wipe(id int) error {
	c.Kill(id)
	c.note("wipe", id)
	return os.RemoveAll(c.Dir(id))
}

// Forget takes a broker that is being decommissioned out of [Cluster.IDs] and
// [Cluster.Running]. It is not stopped, but it may now exit by itself, unless it panics.
func (c *Cluster) Forget(id int) {
	b := c.broker(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noticeCrash()
	b.role = forgotten
}

func (b *broker) currentRole() role {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.role
}

// allIDs includes spares and forgotten brokers.
func (c *Cluster) allIDs() []int {
	var ids []int
	for _, b := range c.brokers {
		ids = append(ids, b.id)
	}
	return ids
}

// joinAddr is where a broker that is no founder looks for the cluster: at a member that runs, if there is one.
func (c *Cluster) joinAddr(id int) string {
	via := 1
	for _, other := range c.Running() {
		if other != id {
			via = other
			break
		}
	}
	if c.network == nil {
		return c.Addr(via)
	}
	return c.network.link(id, via).addr()
}
