package sim_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/simnet"
)

var mishapStride = flag.Int("sim.mishap-stride", 101, "a lone broker suffers a mishap at one disk call in so many")

// A loneBroker is the life of a cluster of one, with what it has acknowledged.
type loneBroker struct {
	t       *testing.T
	trial   *faultfs.Trial
	network *simnet.Network
	log     testkit.Transcript

	hasTopic  bool
	values    []string
	committed int64
}

// run starts a process, lets use have a client of it, and stops it.
func (b *loneBroker) run(use func(context.Context, *client.Client) error) error {
	const address = "10.0.0.1:7420"
	sockets := b.network.Start(1)
	defer sockets.Kill()
	node, err := broker.StartIn(
		broker.Environment{FS: b.trial.Boot(), Bind: sockets.Listen, Dial: sockets.Dial},
		broker.Config{Dir: "/var/data", Listen: address, Advertise: address, Insecure: true, Logger: slog.New(slog.NewTextHandler(&b.log, nil))})
	if err != nil {
		return err
	}
	defer node.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), 5*time.Second)
	defer cancel()
	if err := node.Ready(ctx); err != nil {
		return err
	}
	c, err := client.New(client.Config{Brokers: []string{address}, Dial: sockets.Dial})
	testkit.Must(b.t, err)
	defer c.Close()
	return use(ctx, c)
}

// work changes the metadata, a partition and a coordinator.
func (b *loneBroker) work(ctx context.Context, c *client.Client, round int64) error {
	if _, err := c.CreateTopic(ctx, client.TopicSpec{Name: "t"}); err != nil && !strings.Contains(err.Error(), "exists") {
		return err
	}
	b.hasTopic = true
	p, err := c.NewProducer(client.ProducerConfig{})
	testkit.Must(b.t, err)
	defer p.Close(ctx)
	value := fmt.Sprintf("%1500d", round)
	if _, err := p.Send(ctx, client.Record{Topic: "t", Value: []byte(value)}); err != nil {
		return err
	}
	b.values = append(b.values, value)
	if err := c.CommitOffsets(ctx, "g", client.GroupOffset{Topic: "t", Offset: int64(len(b.values))}); err != nil {
		return err
	}
	b.committed = int64(len(b.values))
	return nil
}

// check wants all that was acknowledged, a healthy broker, and more work done.
func (b *loneBroker) check(ctx context.Context, c *client.Client) error {
	d := &embedded.Driver{Client: c, T: b.t, Ctx: ctx}
	d.AwaitHealth()
	if b.hasTopic {
		var read []string
		for _, r := range d.Records("t") {
			read = append(read, string(r.Value))
		}
		// A write that failed may be there too.
		read = slices.DeleteFunc(read, func(value string) bool { return !slices.Contains(b.values, value) })
		testkit.WantEqual(b.t, "the records", read, b.values...)
	}
	if offsets, err := c.FetchOffsets(ctx, "g"); b.committed > 0 && (len(offsets) != 1 || offsets[0].Offset < b.committed) {
		return fmt.Errorf("the offsets are %v, want %d: %w", offsets, b.committed, err)
	}
	return b.work(ctx, c, 3)
}

func (b *loneBroker) live() {
	b.trial.Arm()
	for round := int64(1); round <= 2; round++ {
		err := b.run(func(ctx context.Context, c *client.Client) error { return b.work(ctx, c, round) })
		if !b.trial.Struck() {
			testkit.Must(b.t, err)
		}
	}
	b.trial.Heal()
	testkit.Must(b.t, b.trial.PowerCut(), b.run(b.check))
	for line := range strings.Lines(b.log.String()) {
		// A segment's unsynced tail can be torn, and the log cannot tell that from damage.
		if strings.Contains(line, "damage") && !strings.Contains(line, "damaged or torn") {
			b.t.Errorf("intact files are called damaged: %s", line)
		}
	}
}

// The life is a first start, work, a stop, a restart, work and a stop. A power cut follows it.
func TestALoneBrokerKeepsItsPromisesThroughAMishapAtAnyDiskCall(t *testing.T) {
	if *mishapStride < 1 {
		t.Fatal("the stride must be at least 1")
	}
	for i, mishap := range faultfs.Mishaps {
		for trial := range faultfs.SweepEvery(1+i*(*mishapStride/len(faultfs.Mishaps)), *mishapStride, mishap, *firstSeed) {
			t.Run("", func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := &loneBroker{t: t, trial: trial, network: simnet.New(*firstSeed, 0)}
					b.network.Assign("10.0.0.1", 1)
					t.Cleanup(func() {
						if t.Failed() {
							t.Logf("%v\n%s", trial, &b.log)
						}
						time.Sleep(time.Hour) // Closed clients may still have timers.
					})
					b.live()
				})
			})
		}
	}
}
