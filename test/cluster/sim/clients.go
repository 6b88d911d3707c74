package sim

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/internal/probe"
)

// Dial opens a connection from the machine of the [Clients].
func (c *Cluster) Dial(ctx context.Context, address string) (net.Conn, error) {
	return c.clients.Dial(ctx, address)
}

// Connect returns a client that ends with the test. Unless config says otherwise, it is given every broker's address.
func (c *Cluster) Connect(config client.Config) *embedded.Driver {
	c.t.Helper()
	if config.Brokers == nil {
		config.Brokers = c.Addrs()
	}
	config.Dial = c.Dial
	library, err := client.New(config)
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { testkit.Must(c.t, library.Close()) })
	return &embedded.Driver{Client: library, T: c.t, Ctx: testkit.ContextFor(c.t, 10*patience)}
}

// Franz returns a franz-go client with its own defaults, which ends with the test. franz-go holds some
// mutexes across calls, so a test in which goroutines contend for one needs its build tag, synctests.
func (c *Cluster) Franz(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return c.Dial(ctx, address) }
	franz, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(c.KafkaAddrs()...), kgo.Dialer(dial)}, options...)...)
	testkit.Must(c.t, err)
	c.t.Cleanup(franz.Close)
	return franz
}

// API returns a gRPC client of one broker, which does not retry and reaches it whatever links are cut.
func (c *Cluster) API(id int) api.BrokerServiceClient {
	return read(c, id, func(m *machine) api.BrokerServiceClient { return api.NewBrokerServiceClient(m.conn) })
}

// CheckHealth asks each of the brokers once, and returns the first problem that one reports.
func (c *Cluster) CheckHealth(ctx context.Context, ids ...int) error {
	return probe.Health(ctx, c, ids)
}
