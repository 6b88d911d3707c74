package cluster

import (
	"fmt"
	"slices"
)

// Clients stands for all clients, where a method that cuts links takes a broker's id.
const Clients = 0

// A network has a link to each broker from every other one and from the clients.
// A broker advertises its link from the clients, and reaches its peers by --route.
type network struct {
	links map[route]*link
	// kafka has the links from the clients to the Kafka listeners, by broker.
	kafka map[int]*link
}

type route struct{ dialer, broker int }

func newNetwork(listeners map[int]string) (*network, error) {
	n := &network{links: make(map[route]*link), kafka: make(map[int]*link)}
	for id, target := range listeners {
		for dialer := Clients; dialer <= len(listeners); dialer++ {
			if dialer == id {
				continue
			}
			l, err := newLink(target)
			if err != nil {
				n.close()
				return nil, err
			}
			n.links[route{dialer, id}] = l
		}
	}
	return n, nil
}

func (n *network) link(dialer, broker int) *link {
	return n.links[route{dialer, broker}]
}

func (n *network) close() {
	for _, l := range n.links {
		l.close()
	}
	for _, l := range n.kafka {
		l.close()
	}
}

// Cut severs the link between a and b, either of which may be [Clients]. As with
// a real cut, connections hang instead of failing, and what they held arrives late after healing.
func (c *Cluster) Cut(a, b int) {
	c.CutOneWay(a, b)
	c.CutOneWay(b, a)
}

// CutOneWay keeps everything that from sends from reaching to, replies
// included. The other direction works on the connections that are already open.
func (c *Cluster) CutOneWay(from, to int) {
	c.note(fmt.Sprintf("cut %s -> %s", party(from), party(to)), from, to)
	c.setFlow(from, to, requests, hold)
	c.setFlow(to, from, replies, hold)
}

// CutCalls severs the connections that from opens to broker to, as a firewall
// rule would. Those that to opens work in both directions.
func (c *Cluster) CutCalls(from, to int) {
	c.note(fmt.Sprintf("cut the calls of %s to %s", party(from), party(to)), from, to)
	c.setFlow(from, to, requests, hold)
	c.setFlow(from, to, replies, hold)
}

// Isolate cuts the given brokers off from the other brokers. They still reach
// each other, and clients still reach them.
func (c *Cluster) Isolate(ids ...int) {
	for _, id := range ids {
		for _, other := range c.allIDs() {
			if !slices.Contains(ids, other) {
				c.Cut(id, other)
			}
		}
	}
}

// DropReplies lets clients' requests reach a broker and loses what it answers.
// A connection that has lost a reply closes when the link heals or the broker dies.
// A new gRPC connection cannot finish its handshake, so connect first.
func (c *Cluster) DropReplies(id int) {
	c.note("drop replies to clients", id)
	c.setFlow(Clients, id, replies, drop)
}

// Heal undoes every fault on the link between a and b.
func (c *Cluster) Heal(a, b int) {
	c.note(fmt.Sprintf("heal %s <-> %s", party(a), party(b)), a, b)
	for _, d := range []direction{requests, replies} {
		c.setFlow(a, b, d, pass)
		c.setFlow(b, a, d, pass)
	}
}

// HealAll undoes every fault on every link.
func (c *Cluster) HealAll() {
	for _, id := range c.allIDs() {
		for other := Clients; other < id; other++ {
			c.Heal(other, id)
		}
	}
}

func (c *Cluster) setFlow(dialer, broker int, d direction, f flow) {
	switch {
	case c.network == nil:
		panic("cluster: links cannot be cut with Config.NoProxies")
	case dialer == broker:
		panic(fmt.Sprintf("cluster: there is no link from %s to itself", party(dialer)))
	case broker != Clients: // Nobody dials a client.
		c.network.link(dialer, broker).set(d, f)
		if l := c.network.kafka[broker]; l != nil && dialer == Clients {
			l.set(d, f)
		}
	}
}

func party(id int) string {
	if id == Clients {
		return "clients"
	}
	return fmt.Sprint("broker ", id)
}
