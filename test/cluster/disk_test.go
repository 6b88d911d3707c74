package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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

func seededMachine(t *testing.T) cluster.Config {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return cluster.Config{Machine: &cluster.Machine{Seed: seed}}
}

func TestPowerCutOfAllBrokersUnderLoadLosesNothingAcknowledged(t *testing.T) {
	e := newEstate(t, seededMachine(t), map[string]string{"segment.bytes": "64KiB"})
	for range 2 {
		e.streamThrough(func() {
			e.commitEnd()
			e.addTopic(client.TopicSpec{Name: fmt.Sprint("before-", e.end())})
			testkit.Must(t, e.PowerCut(e.IDs()...))
			testkit.Must(t, e.Restart(e.ctx, e.IDs()...))
		})
		e.wantAll()
	}
	e.awaitHealth()
	e.wantIntact(1)
}

// tearTails adds bytes to the last segment of each of a broker's replicas.
func (f *fixture) tearTails(id int, tail []byte) {
	f.t.Helper()
	dirs, err := filepath.Glob(filepath.Join(f.Dir(id), "logs", "*"))
	testkit.Must(f.t, err)
	for _, dir := range dirs {
		segments := cluster.Files(dir, cluster.Segment)
		file, err := os.OpenFile(segments[len(segments)-1], os.O_WRONLY|os.O_APPEND, 0)
		testkit.Must(f.t, err)
		_, err = file.Write(tail)
		testkit.Must(f.t, errors.Join(err, file.Close()))
	}
}

func TestTornLastWriteIsDroppedAndOnlyThat(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.writeAll()
	e.awaitHealth()
	e.Kill(e.IDs()...)
	e.tearTails(1, []byte("half a header"))
	e.tearTails(2, make([]byte, 4096))
	e.tearTails(3, []byte(strings.Repeat("sectors out of order ", 50)))
	e.restart(e.IDs()...)
	e.writeAll()
	e.wantAll()
}

func TestTornTailsAndAReplicaThatCannotBeOpenedDoNotWaitForEachOther(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.writeAll()
	e.awaitHealth()
	unopenable, torn := e.IDs(e.leader())[0], e.leader()
	e.Kill(e.IDs()...)
	for _, path := range cluster.Files(e.Dir(unopenable), cluster.Base) {
		_, err := e.FlipBit(unopenable, path, 12, 0)
		testkit.Must(t, err)
	}
	e.tearTails(torn, make([]byte, 4096))
	e.restart(e.IDs()...)
	e.writeAll()
	e.wantAllOn(unopenable)
}

func TestATornTailAndTwoReplicasThatCannotBeOpenedElectNobodyAndDiscardNothing(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.append(1)
	dirs := []string{e.replicaDir(1), e.replicaDir(2)}
	for _, id := range e.IDs() {
		e.awaitOnDisk(id, value(0), true)
	}
	e.Kill(e.IDs()...)
	for i, dir := range dirs {
		_, err := e.FlipBit(i+1, cluster.Files(dir, cluster.Base)[0], 12, 0)
		testkit.Must(t, err)
	}
	e.tearTails(3, make([]byte, 4096))
	testkit.Must(t, e.Restart(e.ctx, e.IDs()...))
	e.awaitRetention()
	e.awaitProblem(3, `partition 0 of "log" on broker 3: entries after`)
	e.awaitOnDisk(1, value(0), true)
	e.awaitOnDisk(2, value(0), true)
}

func TestTornTailOnAFollowerDoesNotKeepTwoOfThreeFromServing(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.append(3)
	followers := e.IDs(e.leader())
	e.awaitOnDisk(followers[0], value(2), true)
	leader := e.leader()
	e.Kill(followers...)
	e.tearTails(followers[0], make([]byte, 4096))
	// A restart ends the leader's term, so the torn replica is needed for an election.
	testkit.Must(t, e.Restart(e.ctx, leader, followers[0]))
	e.append(1)
	e.wantLog()
}

func TestFullDiskRefusesWritesServesReadsAndDeletesAndResumes(t *testing.T) {
	const reserveBytes = 1 << 20
	e := newEstate(t, cluster.Config{Machine: &cluster.Machine{ReserveBytes: reserveBytes}}, smallSegments)
	e.fillSegments(3)
	e.addTopic(client.TopicSpec{Name: "ballast"})
	e.produceTo("ballast", 0, strings.Repeat("x", reserveBytes*3/4))
	e.awaitHealth()
	for _, id := range e.IDs() {
		e.awaitOnDisk(id, strings.Repeat("x", 1000), true)
		e.SetFreeBytes(id, reserveBytes/2)
	}
	e.appendUntilFull()
	e.restartWhileFull(e.IDs()...)
	e.appendUntilFull()

	e.commitEnd()
	e.trim(50)
	e.wantAll()
	testkit.Must(t, e.client.DeleteTopic(e.ctx, "ballast"))
	eventually(t, "writes to resume", e.tryAppend)
	e.append(5)
	e.wantLog()
}

// restartWhileFull restarts brokers, and waits until the lack of space is all that any broker finds wrong.
func (f *fixture) restartWhileFull(ids ...int) {
	f.t.Helper()
	testkit.Must(f.t, f.Restart(f.ctx, ids...))
	for _, id := range f.IDs() {
		eventually(f.t, "full disks to be the only problem", func() error {
			status, err := f.API(id).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
			other := slices.ContainsFunc(status.GetProblems(), func(problem string) bool { return !strings.Contains(problem, "disk") })
			if err == nil && (status.GetHealthy() || other) {
				err = fmt.Errorf("broker %d reports %q", id, status.GetProblems())
			}
			return err
		})
	}
}

// tryAppend adds a record to the model unless the disks are full. It allows no other refusal.
func (f *fixture) tryAppend() error {
	f.t.Helper()
	_, err := f.producer.Send(f.ctx, client.Record{Topic: topic, Value: []byte(value(f.end()))})
	if err == nil {
		f.want = append(f.want, value(f.end()))
	} else if !errors.Is(err, client.ErrDiskFull) || errors.Is(err, client.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "trim or delete") {
		f.t.Fatalf("on a full disk, a write got %v", err)
	}
	return err
}

func (f *fixture) appendUntilFull() {
	f.t.Helper()
	eventually(f.t, "a refusal", func() error {
		if f.tryAppend() == nil {
			return errors.New("the write was taken")
		}
		return nil
	})
}

func TestLeaderWithNoRoomAtAllIsReplacedAndCatchesUpLater(t *testing.T) {
	e := newEstate(t, seededMachine(t), nil)
	e.writeAll()
	full := e.leader()
	e.SetFreeBytes(full, 0)
	for range 3 {
		eventually(t, "the others to take writes", e.tryAppend)
	}
	e.commitEnd()
	testkit.Must(t, e.Restart(e.ctx, full))
	e.writeAll()
	e.HealDisk(full)
	e.wantAllOn(full)
}

func TestAFullDiskStopsWritesOnlyWhenTheMajorityNeedsIt(t *testing.T) {
	const reserveBytes = 1 << 20
	e := newEstate(t, cluster.Config{Machine: &cluster.Machine{ReserveBytes: reserveBytes}}, nil)
	e.append(1)
	full := e.leader()
	e.SetFreeBytes(full, reserveBytes/2)
	eventually(t, "another leader", func() error {
		e.append(1)
		if e.leader() == full {
			return errors.New("the full broker leads")
		}
		return nil
	})

	third := e.IDs(full, e.leader())[0]
	e.Kill(third)
	leader := e.API(e.leader())
	eventually(t, "a refusal while one broker is full and one is down", func() error {
		_, err := leader.Produce(e.ctx, sequenced(e.end(), 0, value(e.end())))
		if err == nil {
			e.want = append(e.want, value(e.end()))
			return errors.New("the write was taken")
		}
		if errorCode(err) != millpondv1.ErrorCode_ERROR_CODE_UNAVAILABLE || !strings.Contains(err.Error(), "full disk, and another is down") {
			t.Fatalf("the write got %v", err)
		}
		return nil
	})
	e.trim(1)
	e.wantLog()
	e.restartWhileFull(third)
	e.append(1)

	// Two full disks leave no majority with room, so now the refusal must name them.
	e.SetFreeBytes(e.leader(), reserveBytes/2)
	e.appendUntilFull()
	e.wantLog()
}

func TestFailingWriteStopsOnlyThatReplicaUntilTheDiskWorks(t *testing.T) {
	e := newEstate(t, seededMachine(t), nil)
	e.writeAll()
	victim := e.leader()
	e.FailWrites(victim, e.replicaDir(victim))
	e.append(5)
	e.awaitProblem(victim, fmt.Sprintf("%q on broker %d", topic, victim))

	// With another broker down, the coordinator and the metadata need this one.
	other := e.IDs(victim)[0]
	e.Kill(other)
	e.commitEnd()
	e.addTopic(client.TopicSpec{Name: "meanwhile", ReplicationFactor: 2})
	e.produceTo("meanwhile", 0, "served")
	testkit.Must(t, e.Restart(e.ctx, other))

	e.FailWrites(victim, "coordinator")
	e.append(1)
	e.commitEnd()
	e.HealDisk(victim)
	e.wantAllOn(victim)
	e.wantIntact(victim)
}

func TestFailedSyncIsNeverAcknowledged(t *testing.T) {
	e := newEstate(t, seededMachine(t), nil)
	e.writeAll()
	e.awaitHealth()
	victim := e.leader()
	e.FailSyncs(victim, "logs")
	e.append(5)
	e.commitEnd()
	e.awaitProblem(victim, fmt.Sprintf("%q on broker %d", topic, victim))

	// One good disk is no majority.
	e.FailSyncs(e.IDs(victim)[0], "logs")
	waiting := e.enqueue(1)
	ctx, cancel := context.WithTimeout(e.ctx, probeTimeout)
	defer cancel()
	if e.client.CommitOffsets(ctx, "unlucky", client.GroupOffset{Topic: topic, Offset: 1}) == nil {
		t.Error("an offset was committed on one disk")
	}
	select {
	case <-waiting[0].ack.Done():
		t.Fatal("a write ended while only one disk could sync")
	case <-ctx.Done():
	}

	for _, id := range e.IDs() {
		e.HealDisk(id)
	}
	e.wantAcks(waiting)
	e.writeAll()
	// What a failed sync dropped is readable until now.
	testkit.Must(t, e.PowerCut(e.IDs()...))
	e.restart(e.IDs()...)
	e.wantAllOn(victim)
}

func TestLeaderWhoseClockIsYearsAheadExpiresNothingAndStampsTheRightTime(t *testing.T) {
	e := newEstate(t, seededMachine(t), map[string]string{"retention.ms": "1h", "segment.bytes": "4096"})
	e.appendSequenced(7, 0)
	e.fillSegments(2)
	e.commitEnd()
	// With the group's name, the transaction has the group's coordinator.
	started, err := e.API(1).InitTransactions(e.ctx, &millpondv1.InitTransactionsRequest{TransactionalId: group, TimeoutMs: time.Hour.Milliseconds(), Holder: 1})
	testkit.Must(t, err)
	_, err = e.API(1).AddPartitions(e.ctx, &millpondv1.AddPartitionsRequest{
		Transaction: started.GetNext(), Partitions: []*millpondv1.TopicPartition{{Topic: e.writeAll()}},
	})
	testkit.Must(t, err)

	// This broker comes to lead the partition and that coordinator. The canary shows that it has applied retention.
	const skewed = 1
	e.SkewClock(skewed, 5*365*24*time.Hour)
	e.wantAllOn(skewed)
	e.addTopic(client.TopicSpec{Name: "canary", ReplicationFactor: 2, Partitions: 2, Config: map[string]string{"retention.ms": "1"}})
	for partition := range int32(2) {
		e.produceTo("canary", partition, "short-lived")
	}
	e.awaitOnDisk(skewed, "short-lived", false)

	e.writeAll()
	e.wantAll()
	e.wantRecognised(7, 0, 0)
	for r, err := range e.client.Read(e.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(t, err)
		if time.Until(r.AppendTime) > 2*time.Second {
			t.Fatalf("offset %d was appended at %v", r.Offset, r.AppendTime)
		}
	}
	ended, err := e.API(skewed).EndTransaction(e.ctx, &millpondv1.EndTransactionRequest{Transaction: started.GetNext(), Commit: true})
	if err != nil || !ended.GetCommitted() {
		t.Errorf("a transaction well within its timeout ended with {%v}, %v", ended, err)
	}
}

func TestOversizedCommitIsRefusedAndStopsNoCoordinator(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.writeAll()
	request := &millpondv1.CommitOffsetsRequest{Group: group}
	for range 480_000 {
		request.Offsets = append(request.Offsets, &millpondv1.GroupOffset{Topic: topic, Offset: 1})
	}
	if _, err := e.API(1).CommitOffsets(e.ctx, request); errorCode(err) != millpondv1.ErrorCode_ERROR_CODE_TOO_LARGE {
		t.Fatalf("the commit got %v", err)
	}
	if tails := e.LogTails(); strings.Contains(tails, "the replica has stopped") {
		t.Error("a replica stopped")
	}
	e.writeAll()
	e.wantAll()
}
