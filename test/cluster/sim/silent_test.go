package sim_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// firewall stands between a library and the cluster.
type firewall struct {
	// The connections up to number forgotten carry nothing, and nobody is told.
	opened, forgotten atomic.Int64
	bytesPerSecond    int
}

type filtered struct {
	net.Conn
	*firewall
	number int64
}

func (c filtered) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || c.number > c.forgotten.Load() {
			return n, err
		}
	}
}

func (c filtered) Write(p []byte) (int, error) {
	if c.number <= c.forgotten.Load() {
		return len(p), nil
	}
	if c.bytesPerSecond > 0 {
		time.Sleep(time.Duration(len(p)) * time.Second / time.Duration(c.bytesPerSecond))
	}
	return c.Conn.Write(p)
}

func (f *firewall) connect(t *testing.T, c *sim.Cluster) *client.Client {
	// These are what the brokers advertise, so the library has no second way to any.
	var addresses []string
	for _, id := range c.IDs() {
		_, port, _ := net.SplitHostPort(c.Addr(id))
		addresses = append(addresses, net.JoinHostPort(c.Host(id), port))
	}
	library, err := client.New(client.Config{Brokers: addresses, Dial: func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := c.Dial(ctx, address)
		return filtered{conn, f, f.opened.Add(1)}, err
	}})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, library.Close()) })
	return library
}

func TestTheLibraryReplacesConnectionsThatDieInSilence(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		d, f := c.Connect(client.Config{}), new(firewall)
		d.Create("orders", 1)
		d.Send(client.Record{Topic: "orders"})
		producer, err := f.connect(t, c).NewProducer(client.ProducerConfig{})
		testkit.Must(t, err)
		reader, admin, offsets := f.connect(t, c), f.connect(t, c), make(chan int64, 3)
		go func() {
			for r := range reader.Read(d.Ctx, client.ReadConfig{Topic: "orders", From: client.Earliest}) {
				offsets <- r.Offset
			}
		}()
		round := func() {
			ctx := testkit.ContextFor(t, moveWithin)
			runAll(ctx, t, map[string]func() error{
				"a producer": func() error { return errOf(producer.Send(ctx, client.Record{Topic: "orders"})) },
				"an admin":   func() error { return errOf(admin.ListTopics(ctx)) },
				"a reader": func() error {
					select {
					case <-offsets:
						return nil
					case <-ctx.Done():
						return ctx.Err()
					}
				},
			})
		}
		<-offsets
		round()
		f.forgotten.Store(f.opened.Load())
		round()
	})
}

func TestTheLibraryKeepsConnectionsThatAreOnlyQuietOrSlow(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 1}, func(t *testing.T, c *sim.Cluster) {
		c.Connect(client.Config{}).Create("orders", 1)
		f := &firewall{bytesPerSecond: 80_000}
		producer, err := f.connect(t, c).NewProducer(client.ProducerConfig{Acks: client.AcksLeader})
		testkit.Must(t, err)
		testkit.Must(t, errOf(producer.Send(t.Context(), client.Record{Topic: "orders"})))
		opened := f.opened.Load()
		time.Sleep(time.Minute)
		testkit.Must(t, errOf(producer.Send(t.Context(), client.Record{Topic: "orders", Value: make([]byte, 900_000)})))
		if f.opened.Load() != opened {
			t.Errorf("%d connections were replaced", f.opened.Load()-opened)
		}
	})
}
