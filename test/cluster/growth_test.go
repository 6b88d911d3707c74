package cluster_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

func (f *fixture) admin(args ...string) string {
	f.t.Helper()
	return runCLI(f.t, strings.Join(f.Addrs(), ","), "", args...)
}

func (f *fixture) partitions(name string) []client.Partition {
	f.t.Helper()
	described, err := f.client.DescribeTopic(f.ctx, name)
	testkit.Must(f.t, err)
	return described.Partitions
}

func (f *fixture) replicas() (ids []int) {
	f.t.Helper()
	for _, id := range f.partitions(topic)[0].Replicas {
		ids = append(ids, int(id))
	}
	return ids
}

// setReplicas returns the partition's brokers once it is on that many.
func (f *fixture) setReplicas(count int) []int {
	f.t.Helper()
	f.admin("topic", "alter", topic, "-r", fmt.Sprint(count), "--yes")
	ids := f.replicas()
	if len(ids) != count {
		f.t.Fatalf("the replicas are %v, want %d", ids, count)
	}
	return ids
}

// awaitDirectories waits until the brokers that run have a directory for exactly their partitions of a topic.
func (f *fixture) awaitDirectories(name string) {
	f.t.Helper()
	for _, p := range f.partitions(name) {
		for _, id := range f.Running() {
			dir, err := f.ReplicaDir(f.ctx, id, name, int(p.Partition))
			testkit.Must(f.t, err)
			eventually(f.t, dir, func() error {
				if _, err := os.Stat(dir); (err == nil) != slices.Contains(p.Replicas, int32(id)) {
					return errors.Join(fmt.Errorf("the replicas are %v", p.Replicas), err)
				}
				return nil
			})
		}
	}
}

// awaitLeaders waits until each broker leads the same number of a topic's partitions.
func (f *fixture) awaitLeaders(name string, each int) {
	f.t.Helper()
	eventually(f.t, "the leaders to be even", func() error {
		led := map[int32]int{}
		for _, p := range f.partitions(name) {
			led[p.Leader]++
		}
		if slices.ContainsFunc(f.IDs(), func(id int) bool { return led[int32(id)] != each }) {
			return fmt.Errorf("the brokers lead %v", led)
		}
		return nil
	})
}

func (f *fixture) wantBrokers(want ...int) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint("the brokers to be ", want), func() error {
		for _, asked := range f.Running() {
			metadata, err := f.API(asked).Metadata(f.ctx, &millpondv1.MetadataRequest{})
			var ids []int
			for _, b := range metadata.GetBrokers() {
				ids = append(ids, int(b.GetId()))
			}
			slices.Sort(ids)
			if !slices.Equal(ids, want) {
				return errors.Join(fmt.Errorf("broker %d knows of %v", asked, ids), err)
			}
		}
		return nil
	})
}

// appendUntilDone keeps batches in flight until a command has ended, which must be in success.
func (f *fixture) appendUntilDone(args ...string) string {
	f.t.Helper()
	command := spawn(f.t, cli(f.t, strings.Join(f.Addrs(), ","), args...))
	for inFlight := f.enqueue(5); ; {
		next := f.enqueue(5)
		f.wantAcks(inFlight)
		inFlight = next
		select {
		case <-command.Done():
			f.wantAcks(inFlight)
			command.wantExit(f.t, 0)
			return command.stdout.String()
		case <-time.After(5 * time.Millisecond): // Paces the load, which other tests share the machine with.
		}
	}
}

func TestOneBrokerGrowsIntoThreeAndOutlivesTheFirst(t *testing.T) {
	e := newEstate(t, cluster.Config{Brokers: 1, Spares: 2}, smallSegments)
	e.appendSequenced(7, 0)
	e.fillSegments(3)
	e.trim(30)
	e.commitEnd()
	testkit.Must(t, e.Join(e.ctx, 2, 3))
	e.appendUntilDone("topic", "alter", topic, "-r", "3")
	e.awaitHealth()
	// Asking also tells the client of the newcomers.
	if replicas := e.replicas(); len(replicas) != 3 {
		t.Fatalf("the replicas are %v", replicas)
	}
	testkit.Must(t, e.Wipe(1))
	e.wantAll()
	e.wantRecognised(7, 0, 0)
	e.writeAll()
	e.wantAll()
}

func TestFounderWithAnEmptyDiskJoinsAsALearnerAndFoundsNothing(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	before, err := e.client.ClusterStatus(e.ctx)
	testkit.Must(t, err)
	// Broker 1 is the founder that creates a cluster.
	const wiped, behind, intact = 1, 2, 3
	e.Kill(behind)
	e.writeAll()
	e.Kill(intact)
	testkit.Must(t, e.Wipe(wiped))
	testkit.Must(t, e.Restart(e.ctx, wiped, behind))
	e.wantNoLeaders()

	e.restart(intact)
	status, err := e.API(wiped).ClusterStatus(e.ctx, &millpondv1.ClusterStatusRequest{})
	if err != nil || status.GetClusterId() != before.ClusterID {
		t.Fatalf("the wiped broker reports {%v}, %v; the cluster was %s", status, err, before.ClusterID)
	}
	e.wantAllOn(wiped)
}

func TestLiveBrokerIsDecommissionedUnderAProducerAndStaysOut(t *testing.T) {
	e := newEstate(t, cluster.Config{Spares: 1}, nil)
	e.writeAll()
	const leaving = 1 // It leads the metadata, and the first topic.
	refused := spawn(t, cli(t, e.Addr(2), "cluster", "decommission", "1", "--yes"))
	refused.wantExit(t, 1)
	refused.stderr.await(t, `has 3 replicas, and 2 brokers would remain`)

	testkit.Must(t, e.Join(e.ctx, 4))
	e.Forget(leaving)
	e.appendUntilDone("cluster", "decommission", "1", "--yes")
	awaitGone(t, e.Pid(leaving))
	e.wantBrokers(2, 3, 4)
	e.awaitHealth()

	args := []string{"--id", "1", "--dir", e.Dir(leaving), "--listen", reservePorts(t, 1).Addr(0), "--join", e.Addr(2)}
	again := serve(t, args...)
	again.stderr.await(t, `has been decommissioned`)
	again.wantExit(t, 0)
	e.wantBrokers(2, 3, 4)
	e.wantAllOn(4)
}

func TestDeadBrokerIsDecommissionedUnderAProducer(t *testing.T) {
	e := newEstate(t, cluster.Config{Spares: 1}, nil)
	e.writeAll()
	dead := e.leader()
	e.Kill(dead)
	e.Forget(dead)
	testkit.Must(t, e.Join(e.ctx, 4))
	e.appendUntilDone("cluster", "decommission", fmt.Sprint(dead), "--yes")
	e.wantBrokers(e.IDs()...)
	e.wantAllOn(4)
}

func TestRebalanceAfterAJoinEvensOutReplicasAndLeaders(t *testing.T) {
	e := newEstate(t, cluster.Config{Spares: 1}, nil)
	e.addTopic(client.TopicSpec{Name: "wide", Partitions: 8})
	for partition := range int32(8) {
		e.produceTo("wide", partition, fmt.Sprint(partition))
	}
	e.writeAll()
	testkit.Must(t, e.Join(e.ctx, 4))
	e.appendUntilDone("cluster", "rebalance")
	held := map[int32]int{}
	for _, p := range e.partitions("wide") {
		for _, id := range p.Replicas {
			held[id]++
		}
	}
	if !maps.Equal(held, map[int32]int{1: 6, 2: 6, 3: 6, 4: 6}) {
		t.Errorf("the brokers hold %v", held)
	}
	if coordinators, _ := filepath.Glob(filepath.Join(e.Dir(4), "logs", "coordinator-*")); len(coordinators) != 6 {
		t.Errorf("the newcomer has the coordinators %v, want six", coordinators)
	}
	if out := e.admin("cluster", "rebalance"); !strings.Contains(out, "is balanced") {
		t.Errorf("a second rebalance printed %q", out)
	}
	e.awaitDirectories("wide")
	e.awaitLeaders("wide", 2)
	for partition := range int32(8) {
		e.wantValues("wide", partition, fmt.Sprint(partition))
	}
	e.wantAll()
}

func TestReplicationFactorGoesDownAndUpUnderAProducer(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	for _, count := range []int{1, 3} {
		e.appendUntilDone("topic", "alter", topic, "-r", fmt.Sprint(count), "--yes")
		if replicas := e.replicas(); len(replicas) != count {
			t.Fatalf("the replicas are %v, want %d", replicas, count)
		}
		e.awaitDirectories(topic)
	}
	e.Kill(e.leader())
	e.wantLog()
}

func TestLosingAWholeRackLosesNothing(t *testing.T) {
	racks := map[int]string{1: "a", 2: "a", 3: "b", 4: "b", 5: "c"}
	e := newEstate(t, cluster.Config{Brokers: 5, Racks: racks}, nil)
	e.addTopic(client.TopicSpec{Name: "wide", Partitions: 6})
	for _, p := range e.partitions("wide") {
		used := map[string]bool{}
		for _, id := range p.Replicas {
			used[racks[int(id)]] = true
		}
		if len(used) != 3 {
			t.Errorf("partition %d is on brokers %v", p.Partition, p.Replicas)
		}
	}
	e.writeAll()
	e.Kill(1, 2)
	for partition := range int32(6) {
		e.produceTo("wide", partition, "still served")
	}
	e.writeAll()
	e.wantAll()
}

// The client library's retries would hide a gap, so these calls get one attempt each, at a broker that stays up.
func TestRollingRestartFailsNoCallAndLeadersReturnToBalance(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.addTopic(client.TopicSpec{Name: "wide", Partitions: 6})
	e.writeAll()
	for _, id := range e.IDs() {
		e.awaitHealth()
		stopped := make(chan error, 1)
		go func() { stopped <- e.Stop(e.ctx, id) }()
		for api, last := e.API(e.IDs(id)[0]), false; !last; {
			last = len(stopped) > 0
			e.append(1)
			e.commitEnd()
			_, err := api.Fetch(e.ctx, &millpondv1.FetchRequest{Topic: topic, Offset: e.end() - 1})
			testkit.Must(t, err)
			_, err = api.FetchOffsets(e.ctx, &millpondv1.FetchOffsetsRequest{Group: group})
			testkit.Must(t, err)
			_, err = api.ListMoves(e.ctx, &millpondv1.ListMovesRequest{})
			testkit.Must(t, err)
		}
		testkit.Must(t, <-stopped)
		testkit.Must(t, e.Restart(e.ctx, id))
	}
	e.awaitLeaders("wide", 2)
	e.wantAll()
}

func TestMembershipChangesDuringKillsAndCutsLoseNothing(t *testing.T) {
	e := newEstate(t, cluster.Config{Spares: 2}, nil)
	e.writeAll()
	testkit.Must(t, e.Join(e.ctx, 4, 5))
	e.Forget(1)
	e.streamThrough(func() {
		_, err := e.client.DecommissionBroker(e.ctx, client.Decommission{Broker: 1})
		testkit.Must(t, err)
		e.Kill(1)
		testkit.Must(t, e.Restart(e.ctx, 4))
	})
	e.commitEnd()
	e.streamThrough(func() {
		_, err := e.client.AlterTopic(e.ctx, client.TopicChange{Name: topic, ReplicationFactor: 4})
		testkit.Must(t, err)
		cut := e.leader()
		e.Isolate(cut)
		testkit.Must(t, e.Restart(e.ctx, e.IDs(cut)[0]))
		e.HealAll()
	})
	e.writeAll()
	e.wantBrokers(2, 3, 4, 5)
	e.awaitHealth()
	e.Kill(e.leader())
	e.wantAll()
}

func TestVoterThatMissedTheGrowthOfItsGroupVotesForANewMember(t *testing.T) {
	e := newEstate(t, cluster.Config{Brokers: 5}, nil)
	e.append(3)
	founders := e.replicas()
	stale := founders[2]
	e.Kill(stale)
	_, err := e.client.AlterTopic(e.ctx, client.TopicChange{Name: topic, ReplicationFactor: 5})
	testkit.Must(t, err)
	eventually(t, "the move to finish", func() error {
		moves, err := e.client.ListMoves(e.ctx)
		if err == nil && moves.Total > 0 {
			err = fmt.Errorf("%+v", moves)
		}
		return err
	})
	e.append(3)
	e.Kill(founders[:2]...)
	testkit.Must(t, e.Restart(e.ctx, stale))
	e.append(1)
	e.wantLog()
}
