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
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millpond-log/millpond/test/cluster/internal/machine"
)

// Config describes a cluster. The zero value is three brokers whose links can be cut.
type Config struct {
	// Brokers is how many to start; 3 when 0.
	Brokers int
	// Spares is how many more brokers can [Cluster.Join]. Their ids follow the others'.
	Spares int
	// Racks gives brokers their --rack, by id.
	Racks map[int]string
	// Machine, if set, runs each broker on a simulated machine. The methods that
	// cut power, skew clocks and fail disks panic without it.
	Machine *Machine
	// Binary is the broker program. By default it is built from source with [Build].
	Binary string
	// Kafka gives each broker a Kafka listener, at [Cluster.KafkaAddrs]. What is
	// done to the links of [Clients] is done to Kafka's clients too.
	Kafka bool
	// ObjectStore gives the brokers one directory as their --object-store, so that topics can be tiered.
	ObjectStore bool
	// Secured gives the brokers certificates, so that every listener needs TLS and
	// a login. Clients connect with [Cluster.AdminTLS].
	Secured bool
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
	if config.Brokers < 0 || config.Spares < 0 {
		return nil, fmt.Errorf("a cluster cannot have %d brokers and %d spares", config.Brokers, config.Spares)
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

// Program returns the path of the broker program, which it builds if need be.
// Call it before [Start] to keep the build out of a deadline.
func (config Config) Program() (string, error) {
	switch {
	case config.Binary != "":
		return config.Binary, nil
	case config.Machine != nil:
		return Build("./test/cluster/internal/simbroker")
	}
	return Build("./cmd/broker")
}

// allocate sets up everything but the processes.
func (c *Cluster) allocate() (err error) {
	if c.config.Binary, err = c.config.Program(); err != nil {
		return err
	}
	if c.dir, err = TempDir(); err != nil {
		return err
	}
	count := c.config.Brokers + c.config.Spares
	if c.ports, err = ReservePorts(c.config.portCount()); err != nil {
		return err
	}
	listeners := make(map[int]string)
	for id := 1; id <= count; id++ {
		listeners[id] = c.ports.Addr(id - 1)
		b, err := newBroker(id, listeners[id], c.dir, c.dial)
		if err != nil {
			return err
		}
		if id > c.config.Brokers {
			b.role = spare
		}
		if c.config.Machine != nil {
			b.machine = c.config.Machine.state()
		}
		c.brokers = append(c.brokers, b)
	}
	if c.config.Secured {
		if err := c.issueCertificates(); err != nil {
			return err
		}
	}
	if !c.config.NoProxies {
		if c.network, err = newNetwork(listeners); err == nil && c.config.Kafka {
			err = c.linkKafka()
		}
	}
	return err
}

// Close kills the brokers and deletes their data and logs. It reports every
// broker that had exited without being told to.
func (c *Cluster) Close() error {
	c.Kill(c.allIDs()...)
	err := errors.Join(c.Crashes()...)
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

// IDs lists the brokers, running or not, apart from the given ones and spares that have yet to join.
func (c *Cluster) IDs(except ...int) []int {
	var ids []int
	for _, b := range c.brokers {
		if b.currentRole() == member && !slices.Contains(except, b.id) {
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

// Dir returns a broker's data directory. Change it only while the broker is down, or with [Cluster.FlipBit].
func (c *Cluster) Dir(id int) string {
	return c.broker(id).dir
}

// StoreDir returns the directory of [Config.ObjectStore].
func (c *Cluster) StoreDir() string { return filepath.Join(c.dir, "objects") }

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
	args := []string{"serve", "--id", fmt.Sprint(b.id), "--dir", b.dir, "--listen", b.listen, "--advertise", c.Addr(b.id)}
	if b.id <= c.config.Brokers {
		var peers []string
		for id := 1; id <= c.config.Brokers; id++ {
			peers = append(peers, fmt.Sprintf("%d=%s", id, c.Addr(id)))
		}
		args = append(args, "--peers", strings.Join(peers, ","))
	} else {
		args = append(args, "--join", c.joinAddr(b.id))
	}
	for _, id := range c.allIDs() {
		if c.network != nil && id != b.id {
			args = append(args, fmt.Sprintf("--route=%d=%s", id, c.network.link(b.id, id).addr()))
		}
	}
	if c.config.Kafka {
		args = append(args, "--kafka-listen", c.kafkaListen(b.id), "--kafka-advertise", c.kafkaAddr(b.id))
	}
	if c.config.ObjectStore {
		args = append(args, "--object-store", (&url.URL{Scheme: "file", Path: c.StoreDir()}).String())
	}
	if c.config.Secured {
		args = append(args, c.tlsFlags(b.id)...)
	}
	if rack := c.config.Racks[b.id]; rack != "" {
		args = append(args, "--rack", rack)
	}
	cmd := exec.Command(c.config.Binary, args...)
	// The caller's own settings are meant for some other broker.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "MILLPOND_") && !strings.HasPrefix(v, "MILLPOND_LOG_LEVEL=")
	})
	if c.config.Machine != nil {
		cmd.Env = append(cmd.Env, machine.PathVariable+"="+b.machinePath())
	}
	if c.config.Prepare != nil {
		c.config.Prepare(b.id, cmd)
	}
	return cmd
}
