package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/testkit/simnet"
)

const grpcPort, kafkaPort = ":7420", ":9092"

// name is a machine's name, which follows it from one IP address to the next. Clients start
// from names, as they would from DNS. Brokers are given IP addresses, and advertise them.
func name(id int) string { return fmt.Sprintf("broker-%d.test", id) }

// Addr returns the address from which a client can start.
func (c *Cluster) Addr(id int) string { return name(id) + grpcPort }

// KafkaAddr is Addr for Kafka's clients.
func (c *Cluster) KafkaAddr(id int) string { return name(id) + kafkaPort }

// Addrs returns the Addr of each of [Cluster.IDs].
func (c *Cluster) Addrs() []string { return c.each(c.Addr) }

// KafkaAddrs returns the KafkaAddr of each of [Cluster.IDs].
func (c *Cluster) KafkaAddrs() []string { return c.each(c.KafkaAddr) }

func (c *Cluster) each(address func(int) string) (addresses []string) {
	for _, id := range c.IDs() {
		addresses = append(addresses, address(id))
	}
	return addresses
}

// Host returns the IP address that a broker has at the moment.
func (c *Cluster) Host(id int) string { return read(c, id, func(m *machine) string { return m.host }) }

// assignNewHost needs c.mu held.
func (c *Cluster) assignNewHost(m *machine) {
	c.lastHost++
	m.registered = false
	m.host = fmt.Sprintf("198.18.%d.%d", c.lastHost/256, c.lastHost%256)
	c.network.Assign(m.host, m.id)
}

// Readdress kills the brokers and gives them new IP addresses. The old ones refuse clients,
// and are silent to brokers: how long a Kafka client waits for a silent address is its own setting.
func (c *Cluster) Readdress(ids ...int) {
	c.Kill(ids...)
	for _, id := range ids {
		c.alter(id, "change the address", func(m *machine) {
			c.network.Assign(m.host, stranger)
			for _, other := range c.machines {
				c.network.Set(simnet.Route{Dialer: other.id, Listener: stranger}, simnet.Hold)
			}
			c.assignNewHost(m)
		})
	}
}

// SwapAddresses kills two brokers and gives each the other's IP address.
func (c *Cluster) SwapAddresses(a, b int) {
	c.Kill(a, b)
	c.alter(a, fmt.Sprintf("swap addresses with broker %d", b), func(m *machine) {
		other := c.machines[b-1]
		m.host, other.host = other.host, m.host
		m.registered, other.registered = false, false
		c.network.Assign(m.host, a)
		c.network.Assign(other.host, b)
	})
}

// Cut severs the link between a and b, either of which may be [Clients].
func (c *Cluster) Cut(a, b int) {
	c.CutOneWay(a, b)
	c.CutOneWay(b, a)
}

// CutOneWay keeps everything that from sends from reaching to, replies included.
func (c *Cluster) CutOneWay(from, to int) {
	c.setRoutes(fmt.Sprintf("cut %d -> %d", from, to), simnet.Hold,
		simnet.Route{Dialer: from, Listener: to}, simnet.Route{Dialer: to, Listener: from, Replies: true})
}

// CutCalls severs the connections that from opens to to. Those that to opens work in both directions.
func (c *Cluster) CutCalls(from, to int) {
	c.setRoutes(fmt.Sprintf("cut the calls of %d to %d", from, to), simnet.Hold,
		simnet.Route{Dialer: from, Listener: to}, simnet.Route{Dialer: from, Listener: to, Replies: true})
}

// Isolate cuts the given brokers off from the other brokers. They still reach each other, and clients still reach them.
func (c *Cluster) Isolate(ids ...int) {
	for _, id := range ids {
		for _, other := range c.Machines() {
			if !slices.Contains(ids, other) {
				c.Cut(id, other)
			}
		}
	}
}

// DropReplies lets clients' requests reach a broker and loses what it answers.
func (c *Cluster) DropReplies(id int) {
	c.setRoutes(fmt.Sprintf("drop the replies of %d to clients", id), simnet.Drop, simnet.Route{Dialer: Clients, Listener: id, Replies: true})
}

// Lag makes everything to and from a broker take this much longer.
func (c *Cluster) Lag(id int, lag time.Duration) {
	c.trace.Note("lag %v: broker %d", lag, id)
	c.network.Lag(id, lag)
}

func (c *Cluster) setRoutes(event string, flow simnet.Flow, routes ...simnet.Route) {
	c.trace.Note("%s", event)
	for _, route := range routes {
		c.network.Set(route, flow)
	}
}

// HealAll undoes every fault of the network, but for those of abandoned brokers.
func (c *Cluster) HealAll() {
	c.trace.Note("heal the network")
	c.network.Heal(append(c.list(func(m *machine) bool { return m.role == abandoned }), stranger)...)
}
