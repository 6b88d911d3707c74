// Package sim runs whole clusters on virtual time: real nodes and clients in one
// testing/synctest bubble, on a network and disks in memory. Waiting costs nothing, so a
// test can sit through timeouts. It is for Millpond's own tests, and carries no promise.
//
//	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
//		d := c.Connect(client.Config{})
//		d.Create("orders", 1)
//		d.AwaitHealth()
//		c.Isolate(c.Leader("orders", 0))
//		d.Send(client.Record{Topic: "orders"})
//	})
//
// The methods that break things have the names and meanings of those of package cluster.
// Brokers are numbered from 1. A failed test prints the end of the trace.
//
// The Go scheduler picks among the goroutines that are ready at one instant, so a seed does not
// repeat a run exactly. Time stands still while a goroutine spins or waits for a sync.Mutex: a
// mutex that is held while time must pass has to be a wait.Lock, or the test hangs.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/simnet"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/probe"
)

// Clients stands for all clients, where a method that cuts links takes a broker's id.
const Clients = cluster.Clients

const (
	// operator is the machine of [Cluster.API], whose links are never cut.
	operator = -1
	// stranger is a machine on which nothing listens.
	stranger = -2
)

// patience bounds the waits that take no context.
const patience = time.Minute

// Config describes a cluster. The zero value is three brokers.
type Config struct {
	// Brokers found the cluster. Spares can join it, and their ids follow.
	Brokers, Spares int
	// Seed decides the network's jitter, and what each power cut keeps.
	Seed uint64
	// SyncTime is how long a sync takes; 1 ms when 0. Latency is the least time on a link; 100 µs when 0.
	SyncTime, Latency time.Duration
	// ReserveBytes, ScrubBytesPerSecond, MaxProducers and SleepAfter have the broker's defaults when 0.
	ReserveBytes        int64
	ScrubBytesPerSecond int
	MaxProducers        int64
	SleepAfter          time.Duration
	// StorePace, if set, gives the brokers the [Cluster.Store], and is the unit of the pauses in their work on it.
	StorePace time.Duration
	// Prepare, if set, may change a broker's settings each time it is about to start.
	Prepare func(config *broker.Config)
}

// A Cluster is a set of simulated machines. Every method may be called concurrently.
type Cluster struct {
	t                 testing.TB
	config            Config
	network           *simnet.Network
	clients, operator *simnet.Process
	trace             *Trace
	store             *Store
	leapt             atomic.Int64
	// processes counts the nodes that have yet to be closed, the dead ones included.
	processes sync.WaitGroup
	// changed is broadcast when a disk's speed changes, or a process is resumed or ends.
	changed wait.Signal

	mu       sync.Mutex // guards the machines, and is never held while time passes
	machines []*machine
	lastHost int
	crashes  []error
}

// Test runs test in a bubble of its own, on a healthy cluster. It fails if a broker stops by itself.
func Test(t *testing.T, config Config, test func(*testing.T, *Cluster)) {
	t.Helper()
	virtual.Bubble(t, func(t *testing.T) {
		c := New(t, config)
		t.Cleanup(func() {
			if err := errors.Join(c.Crashes()...); err != nil {
				t.Error(err)
			}
			if t.Failed() {
				t.Logf("the end of the trace:\n%s", c.Trace().Last(200))
			}
		})
		ctx := testkit.ContextFor(t, patience)
		testkit.Must(t, c.Restart(ctx, c.IDs()...), c.WaitHealthy(ctx))
		test(t, c)
	})
}

// New returns a cluster whose brokers have yet to start. It must be called in a [virtual.Bubble], and lasts until t ends.
func New(t testing.TB, config Config) *Cluster {
	config.Brokers, config.SyncTime = cmp.Or(config.Brokers, 3), cmp.Or(config.SyncTime, time.Millisecond)
	c := &Cluster{t: t, config: config, network: simnet.New(config.Seed, cmp.Or(config.Latency, 100*time.Microsecond)), trace: newTrace()}
	c.clients, c.operator = c.network.Start(Clients), c.network.Start(operator)
	c.store = newStore(config.Seed, c.trace)
	t.Cleanup(c.close)
	for id := 1; id <= config.Brokers+config.Spares; id++ {
		m := c.addMachine(id)
		if id > config.Brokers {
			m.role = spare
		}
	}
	return c
}

func (c *Cluster) close() {
	c.Kill(c.Machines()...)
	c.store.Heal()
	c.processes.Wait()
	c.store.inFlight.Wait()
	for _, m := range c.machines {
		testkit.Must(c.t, m.conn.Close(), m.disk.Close())
	}
	c.clients.Kill()
	c.operator.Kill()
	// Timers of closed clients may still be running, and a bubble ends with no goroutine left.
	time.Sleep(time.Hour)
}

// A role is where a machine stands in the cluster.
type role int

const (
	member role = iota
	spare
	// forgotten ones are not asked, and may stop by themselves.
	forgotten
	// abandoned ones are forgotten, and their links are never healed.
	abandoned
)

// IDs lists the brokers, running or not, apart from the given ones, forgotten ones and spares that have yet to start.
func (c *Cluster) IDs(except ...int) []int {
	return c.list(func(m *machine) bool { return m.role == member && !slices.Contains(except, m.id) })
}

// Running lists those of [Cluster.IDs] that are neither down nor paused.
func (c *Cluster) Running() []int {
	return c.list(func(m *machine) bool { return m.role == member && m.process != nil && !m.paused })
}

// Machines lists all of them, whatever their roles.
func (c *Cluster) Machines() []int { return c.list(func(*machine) bool { return true }) }

func (c *Cluster) list(wanted func(*machine) bool) (ids []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.machines {
		if wanted(m) {
			ids = append(ids, m.id)
		}
	}
	return ids
}

// Forget takes a broker out of [Cluster.IDs]. It is not stopped, but it may now stop by itself.
func (c *Cluster) Forget(id int) { c.alter(id, "forget", func(m *machine) { m.role = forgotten }) }

// Abandon is Forget for a broker that is to stay broken: [Cluster.HealAll] leaves its links as they are.
func (c *Cluster) Abandon(id int) { c.alter(id, "abandon", func(m *machine) { m.role = abandoned }) }

// Crashes reports every stop so far that the caller did not ask for, and that no fault of the disk explains.
func (c *Cluster) Crashes() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.crashes)
}

// Trace returns what the brokers have logged, and what was done to them.
func (c *Cluster) Trace() *Trace { return c.trace }

// alter changes a machine, and records that in the trace unless event is empty.
func (c *Cluster) alter(id int, event string, change func(*machine)) {
	if event != "" {
		c.trace.Note("%s: broker %d", event, id)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	change(c.machines[id-1])
}

// read returns something about a machine.
func read[T any](c *Cluster, id int, get func(*machine) T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return get(c.machines[id-1])
}

// WaitHealthy waits until every running broker reports that each replica is caught up under a leader.
func (c *Cluster) WaitHealthy(ctx context.Context) error {
	return c.poll(ctx, "a healthy cluster", func(ctx context.Context) error { return probe.AllHealthy(ctx, c) })
}

// Leader waits until a running broker, other than those in except, leads the partition.
func (c *Cluster) Leader(topic string, partition int, except ...int) (leader int) {
	c.t.Helper()
	what := fmt.Sprintf("a leader of partition %d of %q", partition, topic)
	testkit.Must(c.t, c.poll(testkit.ContextFor(c.t, patience), what, func(ctx context.Context) (err error) {
		leader, err = probe.Leader(ctx, c, topic, partition, except)
		return err
	}))
	return leader
}

func (c *Cluster) poll(ctx context.Context, what string, attempt func(context.Context) error) error {
	// Virtual time is free and a look is not, so this looks less often than at real processes.
	return testkit.Await(ctx, what, 5*probe.Interval, func() error {
		ctx, cancel := context.WithTimeout(ctx, probe.Timeout)
		defer cancel()
		return attempt(ctx)
	})
}
