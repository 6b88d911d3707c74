package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// jetAttempt bounds one request. Those that meet an election get no answer.
	jetAttempt   = 2 * time.Second
	jetPullBytes = 4 << 20 // For each stream.
)

// jetDriver makes a partition of a stream with three replicas on files.
type jetDriver struct {
	addrs []string
	admin links
}

// links has a connection to each server, so that a stream's traffic can go
// straight to its leader. One whose server dies moves to another.
type links []jetstream.JetStream

func dialAll(addrs []string) (l links, err error) {
	for i := range addrs {
		conn, err := nats.Connect(strings.Join(slices.Concat(addrs[i:], addrs[:i]), ","),
			nats.DontRandomize(), nats.ReconnectWait(pollInterval), nats.ReconnectJitter(0, 0), nats.MaxReconnects(-1))
		if err != nil {
			l.close()
			return nil, err
		}
		js, _ := jetstream.New(conn) // Only an option can fail.
		l = append(l, js)
	}
	return l, nil
}

func (l links) close() {
	for _, js := range l {
		js.Conn().Close()
	}
}

func newJetDriver(ctx context.Context, p *peers) (driver, error) {
	d := &jetDriver{addrs: perServer(p.clientAddr)}
	return d, await(ctx, "a server", func() (err error) {
		d.admin, err = dialAll(d.addrs)
		return err
	})
}

func (d *jetDriver) disconnect() { d.admin.close() }

func streamName(t topic, partition int) string { return fmt.Sprintf("%s-%d", t.name, partition) }

// persist repeats a request that is safe to repeat.
func persist(ctx context.Context, what string, timeout time.Duration, request func(context.Context) error) error {
	return await(ctx, what, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	})
}

// eachStream persists with a request for every partition at once.
func eachStream(ctx context.Context, t topic, request func(ctx context.Context, partition int, name string) error) error {
	return inParallel(t.partitions, func(partition int) error {
		name := streamName(t, partition)
		return persist(ctx, "stream "+name, jetAttempt, func(ctx context.Context) error { return request(ctx, partition, name) })
	})
}

// createTopic spreads the leaders evenly, as the other systems do by themselves.
func (d *jetDriver) createTopic(ctx context.Context, t topic) error {
	return eachStream(ctx, t, func(ctx context.Context, partition int, name string) error {
		stream, err := d.admin[0].CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Storage: jetstream.FileStorage, Replicas: replicas, AllowBatchPublish: true,
		})
		if err != nil {
			return err
		}
		wanted := natsName(partition%replicas + 1)
		for {
			info, err := stream.Info(ctx)
			if err != nil || info.Cluster.Leader == wanted {
				return err
			}
			handover := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, wanted)
			if _, err := d.admin[0].Conn().RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+name, handover); err != nil {
				return err
			}
			time.Sleep(10 * pollInterval) // A request in the middle of the handover would go unanswered.
		}
	})
}

func (d *jetDriver) deleteTopic(ctx context.Context, t topic) error {
	return eachStream(ctx, t, func(ctx context.Context, _ int, name string) error {
		if err := d.admin[0].DeleteStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
}

// describe returns each partition's stream, once it has a leader.
func (d *jetDriver) describe(ctx context.Context, t topic) ([]*jetstream.StreamInfo, error) {
	infos := make([]*jetstream.StreamInfo, t.partitions)
	err := eachStream(ctx, t, func(ctx context.Context, partition int, name string) error {
		stream, err := d.admin[0].Stream(ctx, name)
		if err != nil {
			return err
		}
		infos[partition] = stream.CachedInfo()
		if leaderOf(infos[partition]) == 0 {
			return errors.New("it has no leader")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return infos, nil
}

// leaderOf returns a server's id, or 0.
func leaderOf(info *jetstream.StreamInfo) int {
	if info.Cluster == nil {
		return 0
	}
	return slices.Index(perServer(natsName), info.Cluster.Leader) + 1
}

// inSync looks at what the followers have stored. They learn that it is
// committed up to a heartbeat later, and waiting for that would be unfair.
func (d *jetDriver) inSync(ctx context.Context, t topic) error {
	infos, err := d.describe(ctx, t)
	for _, info := range infos {
		followers := info.Cluster.Replicas
		if len(followers) != replicas-1 || slices.ContainsFunc(followers, func(p *jetstream.PeerInfo) bool { return p.Offline || p.Lag > 0 }) {
			return fmt.Errorf("a follower of %s is behind", info.Config.Name)
		}
	}
	return err
}

func (d *jetDriver) leader(ctx context.Context, t topic) (int, error) {
	infos, err := d.describe(ctx, t)
	if err != nil {
		return 0, err
	}
	return leaderOf(infos[0]), nil
}

func (d *jetDriver) count(ctx context.Context, t topic) (records int64, err error) {
	infos, err := d.describe(ctx, t)
	for _, info := range infos {
		records += int64(info.State.Msgs)
	}
	return records, err
}

// newConsumer makes the lightest consumer that there is: in memory, without
// replicas or acknowledgements, and on the stream's leader.
func (d *jetDriver) newConsumer(ctx context.Context, t topic) (consumer, error) {
	infos, err := d.describe(ctx, t)
	if err != nil {
		return nil, err
	}
	readers := make([]jetstream.Consumer, t.partitions)
	err = eachStream(ctx, t, func(ctx context.Context, partition int, name string) error {
		js := d.admin[leaderOf(infos[partition])-1]
		reader, err := js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: patience,
		})
		if err != nil {
			return err
		}
		if info := reader.CachedInfo(); info.Cluster == nil || info.Cluster.Leader != infos[partition].Cluster.Leader {
			return errors.Join(errors.New("its consumer was put on a follower"), js.DeleteConsumer(ctx, name, info.Name))
		}
		readers[partition] = reader
		return nil
	})
	return func(ctx context.Context, each func(int, []byte) error) error { return pull(ctx, readers, each) }, err
}

func pull(ctx context.Context, readers []jetstream.Consumer, each func(int, []byte) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	for partition, reader := range readers {
		pulling, err := reader.Consume(func(m jetstream.Msg) {
			if err := each(partition, m.Data()); err != nil {
				stop(err)
			}
		}, jetstream.PullMaxBytes(min(jetPullBytes, inFlightBytes/len(readers))))
		if err != nil {
			return err
		}
		defer pulling.Stop()
	}
	<-ctx.Done()
	return context.Cause(ctx)
}
