package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const natsVersion = "v2.15.3"

const natsConfig = `
server_name: %[1]q
listen: %[2]q
jetstream {
	store_dir: %[3]q
	%[4]s
}
cluster {
	name: bench
	listen: %[5]q
	routes: [%[6]s]
}
`

// natsServer builds the server with its own go.mod, as its release is.
func natsServer(ctx context.Context, o options) (string, error) {
	dir, err := tool(ctx, o, "nats", natsVersion, func(dir, _ string) *exec.Cmd {
		cmd := exec.Command("go", "install", "github.com/nats-io/nats-server/v2@"+natsVersion)
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		return cmd
	})
	return filepath.Join(dir, "nats-server"), err
}

func installJetStream(ctx context.Context, o options) (string, error) {
	_, err := natsServer(ctx, o)
	return natsVersion, err
}

func natsName(id int) string { return fmt.Sprint("n", id) }

func startJetStream(setting string) func(context.Context, options) (*testbed, error) {
	config := func(p *peers, id int) string {
		routes := perServer(func(id int) string { return fmt.Sprintf("%q", "nats://"+p.peerAddr(id)) })
		return fmt.Sprintf(natsConfig, natsName(id), p.clientAddr(id), p.Dir(id), setting, p.peerAddr(id), strings.Join(routes, ", "))
	}
	return func(ctx context.Context, o options) (*testbed, error) {
		server, err := natsServer(ctx, o)
		if err != nil {
			return nil, err
		}
		command := func(file string) (*exec.Cmd, error) { return exec.Command(server, "--config", file), nil }
		return startPeers(ctx, config, command, newJetDriver)
	}
}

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

const (
	// jetMaxFlow is the most messages that a server acknowledges at a time.
	jetMaxFlow = 500
	// jetResend is how long send waits before it tries again, and so the error of a failover's time.
	jetResend = 100 * time.Millisecond
)

// jetProducer enqueues with fast-ingest batches, JetStream's quickest way to
// publish with acknowledgements: one covers hundreds of messages. A gap fails the
// batch, so the messages need no Nats-Msg-Id, and the server keeps no table of them.
// That is less than idempotence, since a failed batch cannot be sent again safely.
type jetProducer struct {
	topic   topic
	links   links
	streams []jetPartition
	value   []byte
	failure atomic.Pointer[error] // The first that a server reports by itself.
}

type jetPartition struct {
	name   string
	leader jetstream.JetStream
	batch  jetstreamext.FastPublisher // Nil after a flush.
}

func (d *jetDriver) newProducer(ctx context.Context, t topic, _ tuning) (producer, error) {
	infos, err := d.describe(ctx, t)
	if err != nil {
		return nil, err
	}
	p := &jetProducer{topic: t}
	if p.links, err = dialAll(d.addrs); err != nil {
		return nil, err
	}
	for _, info := range infos {
		p.streams = append(p.streams, jetPartition{name: info.Config.Name, leader: p.links[leaderOf(info)-1]})
	}
	return p, nil
}

// newBatch gives a stream its share of the bytes in flight.
func (p *jetProducer) newBatch(js jetstream.JetStream) (jetstreamext.FastPublisher, error) {
	window := inFlightBytes / p.topic.recordBytes / p.topic.partitions
	flow := min(jetMaxFlow, window/2)
	return jetstreamext.NewFastPublisher(js,
		jetstreamext.FastPublishFlowControl{Flow: uint16(flow), MaxOutstandingAcks: uint16((window + flow - 1) / flow), AckTimeout: patience},
		jetstreamext.WithFastPublisherErrorHandler(func(err error) { p.failure.CompareAndSwap(nil, &err) }))
}

func (p *jetProducer) enqueue(ctx context.Context, n int64) (err error) {
	s := &p.streams[p.topic.partitionOf(n)]
	if s.batch == nil {
		if s.batch, err = p.newBatch(s.leader); err != nil {
			return err
		}
	}
	p.value = p.topic.value(p.value, n)
	if _, err := s.batch.Add(s.name, p.value); err != nil {
		return p.explain(err)
	}
	return ctx.Err()
}

func (p *jetProducer) flush(ctx context.Context) error {
	return p.explain(inParallel(len(p.streams), func(partition int) (err error) {
		if s := &p.streams[partition]; s.batch != nil {
			_, err = s.batch.Close(ctx)
			s.batch = nil
		}
		return err
	}))
}

// explain prefers what a server reported to err, which may only follow from it.
func (p *jetProducer) explain(err error) error {
	if cause := p.failure.Load(); cause != nil {
		return fmt.Errorf("a batch failed: %w", *cause)
	}
	return err
}

// send is a plain publish, with the id that makes it safe to repeat.
func (p *jetProducer) send(ctx context.Context, n int64) error {
	s := p.streams[p.topic.partitionOf(n)]
	p.value = p.topic.value(p.value, n)
	return persist(ctx, "an acknowledgement", jetResend, func(ctx context.Context) error {
		_, err := s.leader.Publish(ctx, s.name, p.value, jetstream.WithMsgID(strconv.FormatInt(n, 10)), jetstream.WithRetryAttempts(0))
		return err
	})
}

func (p *jetProducer) close() { p.links.close() }
