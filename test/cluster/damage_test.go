package cluster_test

import (
	"errors"
	"os"
	"regexp"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// noScrub leaves damage for a read or a start to find.
func noScrub() cluster.Config {
	return cluster.Config{Machine: &cluster.Machine{ScrubBytesPerSecond: 1}}
}

func TestBitFlipOnTheLeaderIsFoundOnReadAndRepairedFromAPeer(t *testing.T) {
	e := newEstate(t, noScrub(), smallSegments)
	e.fillSegments(4)
	e.restart(e.IDs()...) // Empties the caches.
	leader := e.leader()
	flips := append(e.flipText(leader, cluster.Segment, value(5)), e.flipText(leader, cluster.Segment, value(70))...)
	e.wantLogOn(leader)
	for _, flip := range flips {
		if !flip.Repaired() {
			t.Errorf("the read left %+v", flip)
		}
	}
	e.wantIntact(leader)
}

func TestBitFlipsAreFoundAtStartAndRepairedFromAPeer(t *testing.T) {
	e := newEstate(t, noScrub(), nil)
	name := e.writeAll()
	e.writeAll()
	e.awaitHealth()
	victim := e.leader()
	e.awaitOnDisk(victim, group, true)
	e.awaitOnDisk(victim, name, true)
	e.Kill(victim)
	e.flipText(victim, cluster.Segment, value(1))
	e.flipText(victim, cluster.Segment, group)
	e.flipText(victim, cluster.MetadataDB, name)
	e.wantDamage(victim, `replica "[0-9a-f-]+": .*damaged`, `replica "coordinator-\d": .*damaged`, `the metadata: `)
	e.restart(victim)
	e.wantAllOn(victim)
	e.wantIntact(victim)
}

func TestScrubRepairsWhatNobodyReads(t *testing.T) {
	e := newMonitored(t, cluster.Config{Machine: &cluster.Machine{ScrubBytesPerSecond: cluster.FastScrub}}, smallSegments)
	e.fillSegments(4)
	name := e.writeAll()
	e.awaitHealth()
	victim := e.IDs(e.leader())[0]
	for _, text := range []string{value(5), group} {
		e.awaitOnDisk(victim, text, true)
	}
	e.awaitMetadataCheckpoint(victim, name)
	dir := e.replicaDir(victim)
	e.awaitSidecars(dir)
	e.Pause(victim)
	flips := e.flipText(victim, cluster.Segment, value(5))
	flips = append(flips, e.flipText(victim, cluster.Segment, group)...)
	flips = append(flips, e.flipText(victim, cluster.MetadataDB, name)...)
	for _, path := range []string{cluster.Files(dir, cluster.Sidecar)[1], cluster.Files(dir, cluster.Base)[0]} {
		flip, err := e.FlipBit(victim, path, 12, 0)
		testkit.Must(t, err)
		flips = append(flips, flip)
	}
	e.Resume(victim)
	e.awaitRepair(flips...)
	// The sidecar, the base and the metadata, and nothing that was sound.
	e.awaitSum(`damage_found_total{part="checkpoint"}`, 3, e.IDs()...)
	if lines := e.logged("rewrote a damaged base"); lines != 2 {
		t.Errorf("the base and the metadata took %d warnings", lines)
	}
	e.wantAllOn(victim)
	e.wantIntact(victim)
}

// The flipped frames are the last of their logs, where damage looks most like a torn write.
func TestReplicaWithAFlippedLastEntryNeverElectsAShortenedLog(t *testing.T) {
	e := newEstate(t, noScrub(), nil)
	const behind, damaged, intact = 1, 2, 3
	e.Kill(behind)
	e.append(1)
	e.commitEnd()
	e.addTopic(client.TopicSpec{Name: "latest", ReplicationFactor: 2})
	e.Kill(damaged, intact)
	e.flipText(damaged, cluster.Segment, value(0))
	e.flipText(damaged, cluster.Segment, group)
	e.flipText(damaged, cluster.MetadataDB, "latest")
	testkit.Must(t, e.Restart(e.ctx, behind, damaged))
	e.wantNoLeaders()
	e.restart(intact)
	e.wantAll()
	e.wantIntact(damaged)
}

func TestRecordDamagedOnEveryReplicaGivesAnErrorThatNamesItsOffsets(t *testing.T) {
	e := newEstate(t, noScrub(), smallSegments)
	e.fillSegments(4)
	e.awaitHealth()
	const damaged = 70
	for _, id := range e.IDs() {
		e.awaitOnDisk(id, value(e.end()-1), true)
	}
	e.restart(e.IDs()...)
	for _, id := range e.IDs() {
		e.flipText(id, cluster.Segment, value(damaged))
	}
	var read []string
	var failure error
	for r, err := range e.client.Read(e.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		failure = err
		if err != nil {
			break
		}
		read = append(read, string(r.Value))
	}
	if !errors.Is(failure, client.ErrDamaged) {
		t.Fatalf("the read ended after %d records with %v", len(read), failure)
	}
	match := regexp.MustCompile(`offsets (\d+) to (\d+) .* resume at (\d+)`).FindStringSubmatch(failure.Error())
	if match == nil {
		t.Fatalf("%q names no offsets", failure)
	}
	named := atois(t, match[1:])
	if named[0] > damaged || named[1] < damaged || named[2] != named[1]+1 {
		t.Fatalf("offset %d is damaged, and the error is %q", damaged, failure)
	}
	testkit.WantEqual(t, "what precedes the damage", read, e.want[:named[0]]...)
	for _, id := range e.IDs() {
		e.awaitProblem(id, "could not repair")
	}

	e.append(1)
	read = nil
	for r, err := range e.client.Read(e.ctx, client.ReadConfig{Topic: topic, From: client.AtOffset(int64(named[2])), StopAtEnd: true}) {
		testkit.Must(t, err)
		read = append(read, string(r.Value))
	}
	testkit.WantEqual(t, "what follows the damage", read, e.want[named[2]:]...)
}

func (f *fixture) awaitSidecars(dir string) {
	f.t.Helper()
	eventually(f.t, "the sealed segments' checkpoints", func() error {
		if len(cluster.Files(dir, cluster.Sidecar)) < len(cluster.Files(dir, cluster.Segment))-1 {
			return errors.New("some are missing")
		}
		return nil
	})
}

func TestDamagedOrMissingCheckpointsAreRebuiltFromTheLogOrAPeer(t *testing.T) {
	e := newEstate(t, noScrub(), smallSegments)
	e.appendSequenced(7, 0)
	e.fillSegments(4)
	e.writeAll()
	e.awaitHealth()
	dirs := map[int]string{1: e.replicaDir(1), 2: e.replicaDir(2), 3: e.replicaDir(3)}
	// A follower saves them as it applies, which it does late.
	for _, dir := range dirs {
		e.awaitSidecars(dir)
	}
	e.Kill(e.IDs()...)
	// No broker has a good sidecar, so those can only come from the log.
	for _, path := range cluster.Files(dirs[1], cluster.Sidecar) {
		testkit.Must(t, os.Remove(path))
	}
	for _, id := range []int{2, 3} {
		for _, path := range cluster.Files(dirs[id], cluster.Sidecar) {
			_, err := e.FlipBit(id, path, -10, 3)
			testkit.Must(t, err)
		}
	}
	// A base can only come from a peer.
	for _, path := range cluster.Files(e.Dir(3), cluster.Base) {
		_, err := e.FlipBit(3, path, 12, 0)
		testkit.Must(t, err)
	}
	e.wantDamage(2, `checkpoint .* damaged or missing`)
	e.restart(e.IDs()...)
	e.wantRecognised(7, 0, 0)
	e.awaitSidecars(dirs[1])
	e.wantAllOn(3)
	e.restart(2)
	for _, id := range e.IDs() {
		e.wantIntact(id)
	}
}

func TestBrokerWithDamagedMetadataTakesTheLeadAndDeletesNothing(t *testing.T) {
	e := newEstate(t, noScrub(), nil)
	// Of these partitions, each broker has the only copy of one.
	e.addTopic(client.TopicSpec{Name: "single", Partitions: 3, ReplicationFactor: 1})
	for partition := range int32(3) {
		e.produceTo("single", partition, "the only copy")
	}
	e.writeAll()
	e.awaitHealth()
	for _, damage := range []func(){
		func() { e.flipHeader(1, cluster.MetadataDB) },
		func() { testkit.Must(t, os.Remove(cluster.Files(e.Dir(1), cluster.MetadataDB)[0])) },
	} {
		e.Kill(1)
		damage()
		e.restart(1)
	}
	e.wantAllOn(1)
	e.restart(3)
	for partition := range int32(3) {
		e.wantValues("single", partition, "the only copy")
	}
	e.wantIntact(1)
}

func (f *fixture) produceTo(name string, partition int32, text string) {
	f.t.Helper()
	p := f.newProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	_, err := p.Send(f.ctx, client.Record{Topic: name, Partition: partition, Value: []byte(text)})
	testkit.Must(f.t, err)
}

// wantValues compares what is committed in a short partition.
func (f *fixture) wantValues(name string, partition int32, want ...string) {
	f.t.Helper()
	var got []string
	for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: name, Partitions: []int32{partition}, StopAtEnd: true}) {
		testkit.Must(f.t, err)
		got = append(got, string(r.Value))
	}
	testkit.WantEqual(f.t, name, got, want...)
}

func TestBrokerWithDamagedVotesRejoinsAsANewMember(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	const behind, damaged, intact = 1, 2, 3
	e.Kill(behind)
	e.writeAll()
	e.Kill(damaged, intact)
	e.flipHeader(damaged, cluster.VotesDB)
	e.wantDamage(damaged, `the votes: `)
	// It may have voted in any term, so it must not make a majority with the other.
	testkit.Must(t, e.Restart(e.ctx, behind, damaged))
	e.wantNoLeaders()
	e.restart(intact)
	e.wantAllOn(damaged)
	e.wantIntact(damaged)
}

func TestUnreadableReplicaLeavesTheOthersOnItsBrokerServing(t *testing.T) {
	e := newEstate(t, cluster.Config{Brokers: 1}, nil)
	e.writeAll()
	e.addTopic(client.TopicSpec{Name: "doomed"})
	e.produceTo("doomed", 0, "kept for the operator")
	dir, err := e.ReplicaDir(e.ctx, 1, "doomed", 0)
	testkit.Must(t, err)
	e.Kill(1)
	_, err = e.FlipBit(1, cluster.Files(dir, cluster.Base)[0], 12, 0)
	testkit.Must(t, err)
	testkit.Must(t, e.Restart(e.ctx, 1))
	e.awaitProblem(1, `partition 0 of "doomed" on broker 1`)
	e.writeAll()
	e.wantAll()
	e.awaitOnDisk(1, "kept for the operator", true)

	testkit.Must(t, e.client.DeleteTopic(e.ctx, "doomed"))
	e.awaitHealth()
	e.awaitOnDisk(1, "kept for the operator", false)
}

// If a start read the old segments, it would find them damaged, and on one broker could never serve again.
func TestRestartDoesNotReplayALongLog(t *testing.T) {
	e := newEstate(t, cluster.Config{Brokers: 1, Machine: noScrub().Machine}, smallSegments)
	e.appendSequenced(7, 0)
	e.fillSegments(20)
	dir := e.replicaDir(1)
	e.awaitSidecars(dir)
	e.Kill(1)
	segments := cluster.Files(dir, cluster.Segment)
	for _, path := range segments[:len(segments)-2] {
		info, err := os.Stat(path)
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(path, make([]byte, info.Size()), 0o600))
	}
	e.restart(1)
	e.wantRecognised(7, 0, 0)
	e.append(1)
	e.start = e.end() - 2
	tail, err := e.streamFrom(1)
	testkit.Must(t, err)
	testkit.WantEqual(t, "the end of the log", tail, e.want[e.start:]...)
}

func TestMissingReplicaOfTwoIsCopiedFromTheOther(t *testing.T) {
	e := newEstate(t, cluster.Config{}, nil)
	e.append(3)
	replicas := e.setReplicas(2)
	victim := replicas[0]
	if victim == e.leader() {
		victim = replicas[1]
	}
	dir := e.replicaDir(victim)
	// With the leader gone too, the copy has to wait for an election.
	e.Kill(replicas...)
	testkit.Must(t, os.RemoveAll(dir))
	e.restart(replicas...)
	e.append(1)
	e.wantLog()
	e.awaitOnDisk(victim, value(0), true)
}
