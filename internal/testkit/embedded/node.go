// Package embedded runs brokers inside a test's own process, and gives the test clients of them.
// Whatever it starts ends with the test, and under virtual.Test it uses that test's network.
// For brokers that can be killed or cut off, see test/cluster.
package embedded

import (
	"cmp"
	"net"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// A Node is one broker, through all its restarts. It keeps its directory and its addresses.
type Node struct {
	*broker.Node
	// Config is what the next Restart uses.
	Config broker.Config
	// Certs is nil unless the node is secured.
	Certs *certstest.Set

	t           testing.TB
	environment broker.Environment
	mayFail     bool
}

// An Option sets a node up before its first start.
type Option func(*Node)

// Kafka gives a node a Kafka listener.
func Kafka(n *Node) { n.Config.KafkaListen = testkit.ReserveAddr(n.t) }

// HTTP gives a node an HTTP listener.
func HTTP(n *Node) { n.Config.HTTPListen = testkit.ReserveAddr(n.t) }

// MayFail is for a node that the test breaks, so that an error from closing it is no failure.
func MayFail(n *Node) { n.mayFail = true }

// TLS secures a node with these certificates.
func TLS(certs *certstest.Set) Option {
	return func(n *Node) {
		n.Certs, n.Config.TLSCA, n.Config.TLSCert, n.Config.TLSKey = certs, certs.CA, certs.BrokerCert, certs.BrokerKey
	}
}

// In gives a node the test's clock or disk.
func In(environment broker.Environment) Option { return func(n *Node) { n.environment = environment } }

// WithStore gives a node another object store, from its next start on.
func WithStore(store objectstore.Store) Option { return func(n *Node) { n.environment.Store = store } }

// LogTo copies a node's log.
func LogTo(log *testkit.Transcript) Option {
	return func(n *Node) { n.Config.Logger = testkit.Logger(n.t, log) }
}

// Start is Launch, and then waits until the node is ready.
func Start(t testing.TB, config broker.Config, options ...Option) *Node {
	t.Helper()
	n := Launch(t, config, options...)
	testkit.Must(t, n.Ready(testkit.Context(t)))
	return n
}

// Launch starts a node. Unless config says otherwise, it has a new directory and a free port, and logs to the test.
// Its syncs reach the device only in a benchmark, or on a disk from [In].
func Launch(t testing.TB, config broker.Config, options ...Option) *Node {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	if config.Listen == "" && config.Peers == nil {
		config.Listen = testkit.ReserveAddr(t)
	}
	_, benchmark := t.(*testing.B)
	logger := testkit.Quiet // A benchmark prints its output even when it passes.
	if !benchmark {
		logger = testkit.Logger(t)
	}
	config.Logger = cmp.Or(config.Logger, logger)
	n := &Node{Config: config, t: t}
	for _, option := range options {
		option(n)
	}
	if virtual.Is(t) {
		n.environment.Bind = func(address string) (net.Listener, error) { return virtual.Listen(t, address) }
		n.environment.Dial = virtual.Dialer(t)
	}
	if n.environment.FS == nil && !benchmark {
		n.environment.FS = unsynced{vfs.OS}
	}
	n.Restart()
	t.Cleanup(n.Stop)
	return n
}

// Stop closes the node, if it is running.
func (n *Node) Stop() {
	n.t.Helper()
	if err := n.Close(); !n.mayFail {
		testkit.Must(n.t, err)
	}
}

// Restart stops the node and starts it again. It does not wait until the node is ready, which may need others.
func (n *Node) Restart() {
	n.t.Helper()
	if n.Node != nil {
		n.Stop()
	}
	started, err := broker.StartIn(n.environment, n.Config)
	testkit.Must(n.t, err)
	n.Node = started
}

// Running says whether the node has neither been stopped nor failed.
func (n *Node) Running() bool {
	select {
	case <-n.Done():
		return false
	default:
		return true
	}
}

// A Cluster is brokers that were founded together, and a client that may do anything.
type Cluster struct {
	*Driver
	// Nodes holds the brokers by id, from 1.
	Nodes map[int32]*Node
}

// NewCluster returns once all its brokers are ready.
func NewCluster(t testing.TB, size int, options ...Option) *Cluster {
	t.Helper()
	peers := map[int]string{}
	for id := 1; id <= size; id++ {
		peers[id] = testkit.ReserveAddr(t)
	}
	c := &Cluster{Nodes: map[int32]*Node{}}
	for id := 1; id <= size; id++ {
		c.Nodes[int32(id)] = Launch(t, broker.Config{ID: id, Peers: peers}, options...)
	}
	c.Driver = c.connect(t, client.Config{})
	for _, n := range c.Nodes {
		testkit.Must(t, n.Ready(c.Ctx))
	}
	return c
}

// Connect returns another client.
func (c *Cluster) Connect(config client.Config) *Driver { return c.connect(c.T, config) }

func (c *Cluster) connect(t testing.TB, config client.Config) *Driver {
	t.Helper()
	for _, n := range c.Nodes {
		config.Brokers = append(config.Brokers, n.Addr())
	}
	return c.Nodes[1].Connect(t, config)
}
