// Package cluster runs Millpond brokers as real processes on loopback, and
// breaks them and the network between them on request.
//
// A test calls [New]; any other program calls [Start]. Brokers are numbered from
// 1, and a method given another id panics. Every method may be called concurrently.
//
// Processes and files are removed when the calling process ends, however it
// ends. The package runs on Linux and macOS.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Config describes a cluster. The zero value is three brokers whose links can be cut.
type Config struct {
	// Brokers is how many to start; 3 when 0.
	Brokers int
	// Binary is the broker program. By default it is built from source with [Build].
	Binary string
	// NoProxies connects everything directly, as a benchmark wants it. The
	// methods that cut links then panic.
	NoProxies bool
	// Prepare, if set, may change a broker's program, flags and environment
	// each time it is about to start.
	Prepare func(id int, cmd *exec.Cmd)
}

// A Cluster is a set of broker processes and the links that lead to them.
type Cluster struct {
	config  Config
	dir     string
	ports   *Ports
	network *network // Nil with NoProxies.
	brokers []*broker
}

// Start starts a cluster and waits until it is healthy. The context bounds only
// that wait. The caller must Close the cluster.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	if config.Brokers < 0 {
		return nil, fmt.Errorf("a cluster cannot have %d brokers", config.Brokers)
	}
	config.Brokers = cmp.Or(config.Brokers, 3)
	c := &Cluster{config: config}
	if err := c.allocate(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	err := c.Restart(ctx, c.IDs()...)
	if err == nil {
		err = c.WaitHealthy(ctx)
	}
	if err != nil {
		err = fmt.Errorf("start the cluster: %w\n%s", err, c.LogTails())
		_ = c.Close() // It could only repeat that a broker has exited.
		return nil, err
	}
	return c, nil
}

// allocate sets up everything but the processes.
func (c *Cluster) allocate() (err error) {
	if c.config.Binary == "" {
		if c.config.Binary, err = Build("./cmd/broker"); err != nil {
			return err
		}
	}
	if c.dir, err = TempDir(); err != nil {
		return err
	}
	if c.ports, err = ReservePorts(c.config.Brokers); err != nil {
		return err
	}
	listeners := make(map[int]string)
	for id := 1; id <= c.config.Brokers; id++ {
		listeners[id] = c.ports.Addr(id - 1)
		b, err := newBroker(id, listeners[id], c.dir)
		if err != nil {
			return err
		}
		c.brokers = append(c.brokers, b)
	}
	if !c.config.NoProxies {
		c.network, err = newNetwork(listeners)
	}
	return err
}

// Close kills the brokers and deletes their data and logs. It reports every
// broker that had exited without being told to.
func (c *Cluster) Close() error {
	c.Kill(c.IDs()...)
	err := errors.Join(c.crashes()...)
	for _, b := range c.brokers {
		b.conn.Close()
	}
	if c.network != nil {
		c.network.close()
	}
	if c.ports != nil {
		c.ports.Release()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

// IDs lists the brokers, running or not, apart from the given ones.
func (c *Cluster) IDs(except ...int) []int {
	var ids []int
	for _, b := range c.brokers {
		if !slices.Contains(except, b.id) {
			ids = append(ids, b.id)
		}
	}
	return ids
}

// Addr returns the address at which clients reach a broker.
func (c *Cluster) Addr(id int) string {
	b := c.broker(id)
	if c.network == nil {
		return b.listen
	}
	return c.network.link(Clients, id).addr()
}

// Addrs returns every broker's [Cluster.Addr], to configure a client with.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, id := range c.IDs() {
		addrs = append(addrs, c.Addr(id))
	}
	return addrs
}

// Dir returns a broker's data directory. Change it only while the broker is down.
func (c *Cluster) Dir(id int) string {
	return c.broker(id).dir
}

// Pid returns the id of a broker's latest process.
func (c *Cluster) Pid(id int) int {
	return c.broker(id).current().Pid()
}

func (c *Cluster) broker(id int) *broker {
	if id < 1 || id > len(c.brokers) {
		panic(fmt.Sprintf("cluster: there is no broker %d; the ids are 1 to %d", id, len(c.brokers)))
	}
	return c.brokers[id-1]
}

// command returns the command that starts a broker, the first time and every later one.
func (c *Cluster) command(b *broker) *exec.Cmd {
	var peers, routes []string
	for _, id := range c.IDs() {
		peers = append(peers, fmt.Sprintf("%d=%s", id, c.Addr(id)))
		if c.network != nil && id != b.id {
			routes = append(routes, fmt.Sprintf("--route=%d=%s", id, c.network.link(b.id, id).addr()))
		}
	}
	cmd := exec.Command(c.config.Binary, append([]string{
		"serve", "--id", fmt.Sprint(b.id), "--dir", b.dir, "--listen", b.listen,
		"--advertise", c.Addr(b.id), "--peers", strings.Join(peers, ","),
	}, routes...)...)
	// The caller's own settings are meant for some other broker.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "MILLPOND_") && !strings.HasPrefix(v, "MILLPOND_LOG_LEVEL=")
	})
	if c.config.Prepare != nil {
		c.config.Prepare(b.id, cmd)
	}
	return cmd
}
