package sim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

const (
	nearValue = "a value for the rack, number "
	// promptly is far below the 250 ms for which a follower without readers waits for a commit.
	promptly = 20 * time.Millisecond
	// backWithin is the 3 s in which a follower gives up, and time to turn to the leader.
	backWithin = 4 * time.Second
)

// A rackReader is a consumer that tells which broker sent it its last record.
type rackReader struct {
	name   string
	values chan string
	source atomic.Pointer[string]
}

type tapped struct {
	net.Conn
	reader *rackReader
	host   string
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(nearValue)) {
		c.reader.source.Store(&c.host)
	}
	return n, err
}

func (r *rackReader) dial(ctx context.Context, c *sim.Cluster, address string) (net.Conn, error) {
	conn, err := c.Dial(ctx, address)
	host, _, _ := strings.Cut(address, ":")
	return tapped{conn, r, host}, err
}

// rackSite is a partition with a reader of each protocol in the rack of one of its followers.
type rackSite struct {
	*sim.Cluster
	t                *testing.T
	d                *embedded.Driver
	producer         *client.Producer
	leader, follower int
	readers          []*rackReader
	sent             int
}

func inRack(t *testing.T, test func(*rackSite)) {
	config := sim.Config{Spares: 1, Prepare: func(config *broker.Config) { config.Rack = traffic.RackOf(config.ID) }}
	sim.Test(t, config, func(t *testing.T, c *sim.Cluster) {
		s := &rackSite{Cluster: c, t: t, d: c.Connect(client.Config{})}
		s.d.Create("orders", 1)
		s.d.AwaitHealth()
		s.selectReplicas(clusterconfig.RackSelector)
		s.producer, s.leader = s.d.Producer(client.ProducerConfig{}), c.Leader("orders", 0)
		s.follower = c.IDs(s.leader)[0]
		defer s.readOverGRPC()()
		defer s.readOverKafka()()
		s.pass(s.follower, time.Second)
		test(s)
	})
}

func (s *rackSite) selectReplicas(selector string) {
	testkit.Must(s.t, errOf(s.d.AlterConfig(s.d.Ctx, client.ConfigChange{Config: map[string]string{clusterconfig.SelectorKey: selector}})))
}

func (s *rackSite) addReader(name string) *rackReader {
	s.readers = append(s.readers, &rackReader{name: name, values: make(chan string, 100)})
	return s.readers[len(s.readers)-1]
}

func (s *rackSite) readOverGRPC() (stop func()) {
	r := s.addReader("the library")
	library, err := client.New(client.Config{Brokers: s.Addrs(), Rack: traffic.RackOf(s.follower), Dial: func(ctx context.Context, address string) (net.Conn, error) {
		return r.dial(ctx, s.Cluster, address)
	}})
	testkit.Must(s.t, err)
	return wait.Go(s.d.Ctx, func(ctx context.Context) {
		defer library.Close()
		for record, err := range library.Read(ctx, client.ReadConfig{Topic: "orders"}) {
			if err != nil {
				record.Value = []byte(err.Error())
			}
			r.values <- string(record.Value)
		}
	})
}

func (s *rackSite) readOverKafka() (stop func()) {
	r := s.addReader("franz-go")
	franz := s.Franz(kgo.ConsumeTopics("orders"), kgo.Rack(traffic.RackOf(s.follower)), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return r.dial(ctx, s.Cluster, address) }))
	return wait.Go(s.d.Ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			franz.PollFetches(ctx).EachRecord(func(record *kgo.Record) { r.values <- string(record.Value) })
		}
	})
}

func (s *rackSite) next() client.Record {
	s.sent++
	return client.Record{Topic: "orders", Value: fmt.Append(nil, nearValue, s.sent)}
}

// pass writes a record, and requires each reader to get just that, in time and from a broker, or from any if that is 0.
func (s *rackSite) pass(from int, within time.Duration) {
	s.t.Helper()
	testkit.Must(s.t, errOf(s.producer.Send(s.d.Ctx, s.next())))
	s.expect(from, within)
}

func (s *rackSite) expect(from int, within time.Duration) {
	s.t.Helper()
	late := time.After(within)
	for _, r := range s.readers {
		select {
		case value := <-r.values:
			if value != fmt.Sprint(nearValue, s.sent) || (from != 0 && *r.source.Load() != s.Host(from)) {
				s.t.Fatalf("%s got %q from %s, want number %d from %s", r.name, value, *r.source.Load(), s.sent, s.Host(max(from, 1)))
			}
		case <-late:
			s.t.Fatalf("%s did not get number %d within %v", r.name, s.sent, within)
		}
	}
}

func TestAFollowersReadersGetCommitsAtOnceAndOnlyThose(t *testing.T) {
	inRack(t, func(s *rackSite) {
		for _, pause := range []time.Duration{0, 0, 100 * time.Millisecond, 2 * time.Second, time.Minute, 0} {
			time.Sleep(pause)
			s.pass(s.follower, promptly)
		}
		producer, err := s.d.NewTransactionalProducer(s.d.Ctx, client.TransactionConfig{ID: "near"})
		testkit.Must(s.t, err)
		defer producer.Close()
		for _, outcome := range []error{errors.New("abort"), nil} {
			err := producer.Transact(s.d.Ctx, func(txn *client.Txn) error {
				testkit.Must(s.t, errOf(txn.Send(s.d.Ctx, s.next())))
				time.Sleep(time.Second)
				for _, r := range s.readers {
					if len(r.values) > 0 {
						s.t.Errorf("%s got %q, which is not committed", r.name, <-r.values)
					}
				}
				return outcome
			})
			if !errors.Is(err, outcome) {
				s.t.Fatal(err)
			}
		}
		s.expect(s.follower, time.Second)
	})
}

func TestAFollowerThatFallsBehindSendsItsReadersToTheLeaderUntilItHasCaughtUp(t *testing.T) {
	for name, fault := range map[string]func(s *rackSite){
		"cut off from the leader": func(s *rackSite) { s.Cut(s.follower, s.leader) },
		"unheard by the leader":   func(s *rackSite) { s.CutCalls(s.leader, s.follower) },
		"slow disk":               func(s *rackSite) { s.SlowDisk(s.follower, 8*time.Second) },
		"full disk":               func(s *rackSite) { s.SetFreeBytes(s.follower, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			inRack(t, func(s *rackSite) {
				fault(s)
				s.pass(0, backWithin)
				time.Sleep(backWithin)
				s.pass(0, backWithin)
				s.HealAll()
				s.HealDisk(s.follower)
				time.Sleep(time.Minute)
				s.pass(0, time.Second)
				time.Sleep(time.Second)
				s.pass(s.follower, promptly)
			})
		})
	}
}

func TestReadersOutliveTheirFollower(t *testing.T) {
	for name, fault := range map[string]func(s *rackSite){
		"killed": func(s *rackSite) { s.Kill(s.follower) },
		"killed while idle": func(s *rackSite) {
			time.Sleep(time.Minute)
			s.Kill(s.follower)
		},
		"wiped": func(s *rackSite) {
			s.Kill(s.follower)
			testkit.Must(s.t, s.Wipe(s.follower), s.Join(s.d.Ctx, s.follower))
		},
		"rolled back": func(s *rackSite) {
			old := s.Snapshot(s.follower)
			s.pass(s.follower, promptly)
			time.Sleep(3 * time.Second)
			s.Kill(s.follower)
			s.Restore(s.follower, old)
			s.Launch(s.follower)
		},
		"removed": func(s *rackSite) {
			s.MayStop(s.follower, true)
			testkit.Must(s.t, s.Join(s.d.Ctx, 4), errOf(s.d.DecommissionBroker(s.d.Ctx, client.Decommission{Broker: int32(s.follower)})))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRack(t, func(s *rackSite) {
				fault(s)
				for range 5 {
					s.pass(0, 10*time.Second)
					time.Sleep(2 * time.Second)
				}
			})
		})
	}
}

// No replica can take over here, so no new epoch would bring back a reader that was sent to the dead one.
func TestAFollowerThatIsCutOffSendsNoReaderToADeadReplica(t *testing.T) {
	inRack(t, func(s *rackSite) {
		s.Kill(s.IDs(s.leader, s.follower)[0])
		for range 6 {
			time.Sleep(20 * time.Second) // The readers are back at the follower.
			s.pass(0, 10*time.Second)
			s.pass(0, 10*time.Second)
			s.CutCalls(s.follower, s.leader)
			time.Sleep(3 * time.Second)
			s.HealAll()
			s.pass(0, 10*time.Second)
		}
	})
}

func TestReadersLeaveAFollowerThatGoesSilent(t *testing.T) {
	inRack(t, func(s *rackSite) {
		s.Pause(s.follower)
		defer s.Resume(s.follower)
		// By default franz-go gives a fetch 15 s, and may then ask the same broker for metadata.
		s.pass(0, time.Minute)
		s.pass(0, time.Second)
	})
}

func TestKafkasConsumersReturnToTheLeaderWhenTheSelectorIsUnset(t *testing.T) {
	inRack(t, func(s *rackSite) {
		s.selectReplicas("")
		s.pass(0, time.Second)
		time.Sleep(time.Second)
		s.pass(0, time.Second)
		sources := []string{*s.readers[0].source.Load(), *s.readers[1].source.Load()}
		testkit.WantEqual(s.t, "the sources of the library and of franz-go", sources, s.Host(s.follower), s.Host(s.leader))
	})
}
