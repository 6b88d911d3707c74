package sim_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// placed is the topic "orders", of one partition, with every value that it has acknowledged.
type placed struct {
	*embedded.Driver
	t      *testing.T
	c      *sim.Cluster
	values []string
}

func withPlaced(t *testing.T, brokers int, replicas []int32, test func(*placed)) {
	sim.Test(t, sim.Config{Brokers: brokers, SyncTime: 20 * time.Millisecond}, func(t *testing.T, c *sim.Cluster) {
		p := &placed{Driver: c.Connect(client.Config{}), t: t, c: c}
		p.AwaitHealth()
		_, err := p.CreateTopic(p.Ctx, client.TopicSpec{Name: "orders", Assignments: [][]int32{replicas}})
		testkit.Must(t, err)
		p.write()
		test(p)
	})
}

func (p *placed) write() {
	p.t.Helper()
	p.values = append(p.values, fmt.Sprint(len(p.values)))
	p.Send(client.Record{Topic: "orders", Value: []byte(p.values[len(p.values)-1])})
}

// move cancels the move if it is given no replicas.
func (p *placed) move(replicas ...int32) error {
	p.t.Helper()
	results, err := p.ReassignPartitions(p.Ctx, client.Reassign{Topic: "orders", Partitions: []client.Reassignment{{Replicas: replicas, Cancel: len(replicas) == 0}}})
	testkit.Must(p.t, err)
	return results[0].Err
}

func (p *placed) partition() client.Partition {
	p.t.Helper()
	topic, err := p.DescribeTopic(p.Ctx, "orders")
	testkit.Must(p.t, err)
	return topic.Partitions[0]
}

// settlesOn writes until the move has ended, and then reads everything back.
func (p *placed) settlesOn(replicas ...int32) {
	p.t.Helper()
	testkit.Must(p.t, testkit.Await(testkit.ContextFor(p.t, moveWithin), "the move to end", 100*time.Millisecond, func() error {
		p.write()
		if moves, err := p.ListMoves(p.Ctx); err != nil || moves.Total > 0 {
			return errors.Join(err, fmt.Errorf("the moves are %+v", moves))
		}
		return nil
	}))
	testkit.WantEqual(p.t, "the replicas", p.partition().Replicas, replicas...)
	wantValues(p.Driver, "orders", p.values...)
}

func (p *placed) kill(id int) {
	p.t.Helper()
	p.c.Kill(id)
	p.Eventually("the broker is seen to be down", func() bool {
		status, err := p.ClusterStatus(p.Ctx)
		return err == nil && !status.Brokers[id-1].Alive
	})
}

func TestAPartitionKeepsItsRecordsWhereverItIsSent(t *testing.T) {
	withPlaced(t, 4, []int32{1}, func(p *placed) {
		// Broker 1 founded the group, and comes back to it without a log.
		for _, replicas := range [][]int32{{2}, {1}, {2, 3, 4}, {4, 2, 3}, {1}, {3, 4}, {1, 2}} {
			testkit.Must(p.t, p.move(replicas...))
			p.settlesOn(replicas...)
		}
		p.Eventually("the former replicas are deleted", func() bool {
			disks, err := p.DescribeDisks(p.Ctx, nil)
			return err == nil && disks[0].ReplicaBytes > 0 && disks[2].ReplicaCount+disks[3].ReplicaCount == 0
		})
	})
}

func TestAMoveOfTheOnlyReplicaSurvivesAPowerCutOrANewTargetAtAnyMoment(t *testing.T) {
	for name, interrupt := range map[string]func(*placed) (end int32){
		"power cut": func(p *placed) int32 {
			testkit.Must(p.t, p.c.PowerCut(1, 2), p.c.Restart(p.Ctx, 1, 2))
			return 2
		},
		"new target": func(p *placed) int32 {
			testkit.Must(p.t, p.move(3))
			return 3
		},
		"way back": func(p *placed) int32 {
			testkit.Must(p.t, p.move(1))
			return 1
		},
	} {
		for _, after := range []time.Duration{0, 200 * time.Millisecond, 400 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				withPlaced(t, 3, []int32{1}, func(p *placed) {
					testkit.Must(p.t, p.move(2))
					time.Sleep(after) // simulated, and what the test varies
					p.settlesOn(interrupt(p))
				})
			})
		}
	}
}

// killWhileBothVote moves the only replica from broker 4 to 5, and kills one of them as the leadership passes.
func (p *placed) killWhileBothVote(victim int) {
	p.t.Helper()
	testkit.Must(p.t, p.move(5))
	testkit.Must(p.t, testkit.Await(p.Ctx, "broker 4 to hand over", time.Millisecond, func() error {
		if _, leaders := kafkaMetadata(p.t, p.c, 5, "orders"); leaders[0] == 4 {
			return errors.New("it leads")
		}
		return nil
	}))
	p.kill(victim)
	time.Sleep(20 * time.Second) // simulated, and longer than any election is put off
	if partition := p.partition(); partition.Leader != 0 {
		p.t.Fatalf("with one of two voters, the partition is %+v", partition)
	}
}

func TestAMoveOfTheOnlyReplicaWaitsForABrokerThatDiesWhileBothVote(t *testing.T) {
	for _, victim := range []int{4, 5} {
		t.Run(fmt.Sprint("broker ", victim), func(t *testing.T) {
			withPlaced(t, 5, []int32{4}, func(p *placed) {
				p.killWhileBothVote(victim)
				_, err := p.DecommissionBroker(p.Ctx, client.Decommission{Broker: int32(victim)})
				if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), `partition 0 of "orders"`) {
					p.t.Fatalf("a decommission that could never end got %v", err)
				}
				testkit.Must(p.t, p.c.Restart(p.Ctx, victim))
				p.settlesOn(5)
			})
		})
	}
}

func TestADrainedBrokerIsRemovedWhileTheMetadataKeepsChanging(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 4, SyncTime: time.Millisecond}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		d.AwaitHealth()
		defer wait.Go(d.Ctx, func(ctx context.Context) {
			for ms := 45_000; ctx.Err() == nil; ms++ {
				// One that fails is only a change less.
				_, _ = d.AlterConfig(ctx, client.ConfigChange{Config: testkit.Settings(fmt.Sprint("transaction.max.timeout.ms=", ms))})
			}
		})()
		c.MayStop(4, true)
		testkit.Must(t, errOf(d.DecommissionBroker(d.Ctx, client.Decommission{Broker: 4})))
		testkit.Must(t, testkit.Await(testkit.ContextFor(t, 5*time.Second), "broker 4 to be removed", 100*time.Millisecond, func() error {
			if moves, err := d.ListMoves(d.Ctx); err != nil || len(moves.Draining) > 0 {
				return errors.Join(err, fmt.Errorf("the moves are %+v", moves))
			}
			return nil
		}))
	})
}

func TestAFounderThatIsGivenItsPartitionBackDoesNotFoundItAgain(t *testing.T) {
	withPlaced(t, 5, []int32{4}, func(p *placed) {
		testkit.Must(p.t, p.move(5))
		p.settlesOn(5)
		p.Eventually("broker 4 has deleted its log", func() bool {
			logs, err := p.c.Disk(4).ReadDir(filepath.Join(p.c.Dir(4), "logs"))
			return err == nil && !slices.ContainsFunc(logs, func(name string) bool { return !strings.HasPrefix(name, "coordinator") })
		})
		p.c.Cut(4, 5)
		_, err := p.c.API(1).ReassignPartitions(p.Ctx, &api.ReassignPartitionsRequest{Reassignments: []*api.Reassignment{{Topic: "orders", Replicas: []int32{4}}}})
		testkit.Must(p.t, err)
		p.kill(5)
		time.Sleep(20 * time.Second) // simulated, and longer than any election is put off
		if partition := p.partition(); partition.Leader != 0 || partition.Replicas[0] != 4 {
			p.t.Fatalf("without the only copy, the partition is %+v", partition)
		}
		p.c.HealAll()
		testkit.Must(p.t, p.c.Restart(p.Ctx, 5))
		p.settlesOn(4)
	})
}

func TestAMoveWhoseTargetDiesCanBeEndedInEveryWay(t *testing.T) {
	for name, end := range map[string]func(*placed) []int32{
		"cancelled":  func(p *placed) []int32 { testkit.Must(p.t, p.move()); return []int32{1} },
		"redirected": func(p *placed) []int32 { testkit.Must(p.t, p.move(3)); return []int32{3} },
		"decommissioned": func(p *placed) []int32 {
			_, err := p.DecommissionBroker(p.Ctx, client.Decommission{Broker: 4})
			testkit.Must(p.t, err)
			return p.partition().Replicas
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPlaced(t, 4, []int32{1}, func(p *placed) {
				p.c.SlowDisk(4, time.Minute)
				testkit.Must(p.t, p.move(4))
				p.kill(4)
				p.write()
				listed := askKafka[*kmsg.ListPartitionReassignmentsResponse](p.t, p.c, 1, &kmsg.ListPartitionReassignmentsRequest{}).Topics[0].Partitions[0]
				testkit.WantEqual(p.t, "the replicas, adding and removing", slices.Concat(listed.Replicas, listed.AddingReplicas, listed.RemovingReplicas), 4, 1, 4, 1)
				shown := askKafka[*kmsg.MetadataResponse](p.t, p.c, 1, &kmsg.MetadataRequest{Version: 12}).Topics[0].Partitions[0]
				testkit.WantEqual(p.t, "Metadata's replicas, ISR and offline", slices.Concat(shown.Replicas, shown.ISR, shown.OfflineReplicas), 4, 1, 1, 4)
				p.settlesOn(end(p)...)
			})
		})
	}
}

func TestNoPlacementIsBegunThatWaitsForADeadBroker(t *testing.T) {
	withPlaced(t, 4, []int32{1, 2, 4}, func(p *placed) {
		_, err := p.CreateTopic(p.Ctx, client.TopicSpec{Name: "lone", Assignments: [][]int32{{4}}})
		testkit.Must(p.t, err)
		p.kill(4)
		lone, err := p.ReassignPartitions(p.Ctx, client.Reassign{Topic: "lone", Partitions: []client.Reassignment{{Replicas: []int32{1}}}})
		testkit.Must(p.t, err)
		_, created := p.CreateTopic(p.Ctx, client.TopicSpec{Name: "new", Assignments: [][]int32{{1, 4}}})
		for says, err := range map[string]error{"without broker 4": p.move(1, 4), "not in the cluster": p.move(9), "most of its replicas": lone[0].Err, "could have no leader": created} {
			if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), says) {
				p.t.Errorf("got %v, want a refusal that says %q", err, says)
			}
		}
		testkit.Must(p.t, p.move(1, 2, 3))
		p.settlesOn(1, 2, 3)
	})
}

func TestAnElectionReturnsOnceThePreferredReplicaLeads(t *testing.T) {
	withPlaced(t, 3, []int32{1, 2, 3}, func(p *placed) {
		elect := func(kind int8, topic string) error {
			request := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
			return kerr.ErrorForCode(askKafka[*kmsg.ElectLeadersResponse](p.t, p.c, 2, request).Topics[0].Partitions[0].ErrorCode)
		}
		_, err := p.CreateTopic(p.Ctx, client.TopicSpec{Name: "lone", Assignments: [][]int32{{1}}})
		testkit.Must(p.t, err)
		testkit.WantEqual[error](p.t, "with the preferred leader", []error{elect(0, "orders"), elect(1, "orders")}, kerr.ElectionNotNeeded, kerr.ElectionNotNeeded)

		p.kill(1)
		p.write()
		p.Eventually("the metadata has a leader", func() bool { _, err := p.DescribeQuorum(p.Ctx); return err == nil })
		testkit.WantEqual[error](p.t, "without it", []error{elect(0, "orders"), elect(1, "orders"), elect(1, "lone")},
			kerr.PreferredLeaderNotAvailable, kerr.ElectionNotNeeded, kerr.EligibleLeadersNotAvailable)

		testkit.Must(p.t, p.c.Restart(p.Ctx, 1))
		p.Eventually("broker 1 is in sync", func() bool { return len(p.partition().InSync) == 3 })
		testkit.Must(p.t, elect(0, "orders"))
		if leader := p.partition().Leader; leader != 1 {
			p.t.Errorf("broker %d leads after the election", leader)
		}
		p.settlesOn(1, 2, 3)
	})
}

func TestTheQuorumShowsVotersObserversAndWhoIsBehind(t *testing.T) {
	withPlaced(t, 6, []int32{1}, func(p *placed) {
		p.kill(6)
		diedBy := time.Now()
		time.Sleep(time.Second) // simulated
		p.Create("later", 1)
		request := &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}}
		response := askKafka[*kmsg.DescribeQuorumResponse](p.t, p.c, 2, request)
		q := response.Topics[0].Partitions[0]
		if len(q.CurrentVoters) != 5 || len(response.Nodes) != 5 || len(q.Observers) != 1 {
			p.t.Fatalf("the quorum is %+v", response)
		}
		leader, dead := q.CurrentVoters[q.LeaderID-1], q.Observers[0]
		if leader.LogEndOffset != q.HighWatermark || leader.LastCaughtUpTimestamp <= diedBy.UnixMilli() {
			p.t.Errorf("the leader is %+v at offset %d", leader, q.HighWatermark)
		}
		if dead.LogEndOffset <= 0 || dead.LogEndOffset >= q.HighWatermark || dead.LastCaughtUpTimestamp <= 0 || dead.LastFetchTimestamp > diedBy.UnixMilli() {
			p.t.Errorf("broker 6, which died by %d, is %+v at offset %d", diedBy.UnixMilli(), dead, q.HighWatermark)
		}
	})
}

func TestABrokerThatIsCutOffDescribesPartitionsAsItsMetadataDoes(t *testing.T) {
	withPlaced(t, 3, []int32{2, 3}, func(p *placed) {
		_, err := p.CreateTopic(p.Ctx, client.TopicSpec{Name: "own", Assignments: [][]int32{{1}}})
		testkit.Must(p.t, err)
		p.c.Isolate(1)
		p.Eventually("broker 1 notices", func() bool { _, leaders := kafkaMetadata(p.t, p.c, 1, "orders"); return leaders[0] == -1 })
		describe := func(topics ...string) []kmsg.DescribeTopicPartitionsResponseTopic {
			request := kmsg.NewPtrDescribeTopicPartitionsRequest()
			for _, topic := range topics {
				request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: topic})
			}
			return askKafka[*kmsg.DescribeTopicPartitionsResponse](p.t, p.c, 1, request).Topics
		}
		if alone := describe("orders", "unheard-of"); alone[0].Partitions[0].LeaderID != -1 || alone[1].ErrorCode != kerr.LeaderNotAvailable.Code {
			p.t.Errorf("of topics that it does not lead, it says %+v", alone)
		}
		both := describe("orders", "own")
		if guess := both[0].Partitions[0]; guess.LeaderID < 2 || guess.LeaderEpoch != -1 || both[1].Partitions[0].LeaderID != 1 {
			p.t.Errorf("beside a topic that it leads, it says %+v", both)
		}
	})
}
