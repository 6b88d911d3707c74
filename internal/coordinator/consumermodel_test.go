package coordinator

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
)

const (
	modelGroup   = "g"
	modelSession = 45 * time.Second
)

var modelTopics = []string{"a", "ab", "b"}

// groupModel is a group's runner, its log and its clients, with no goroutine and no clock.
type groupModel struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	view   *metadata.View
	// views has each that there has been.
	views   []*metadata.View
	machine *coordstate.Machine
	index   uint64
	runner  *kafkaGroup
	clients []*modelClient
	// waiting has the client that each ticket is for.
	waiting map[classic.Ticket]*modelClient
	serial  int
	// worker has the member that last began to work on each partition, and turns counts the changes.
	worker map[metadata.PartitionID]string
	turns  map[metadata.PartitionID]int
	// delayed are commits that were sound when they were sent.
	delayed []delayedCommit
	// calm stops the faults.
	calm bool
	seen map[string]int
}

type delayedCommit struct {
	caller    *statepb.ClassicCaller
	partition metadata.PartitionID
	turn      int
}

// Members of both protocols come, go, crash and lose answers, while topics change and the coordinator's leader is replaced.
func TestKafkaGroupsNeverGiveAPartitionTwoOwners(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newGroupModel(t, seed, seen)
			for range 400 {
				m.step()
			}
			m.converge()
		})
	}
	for _, event := range []string{"upgrade", "downgrade", "missed epoch", "refused commit", "older commit", "successor", "eviction", "join after removal"} {
		if seen[event] == 0 {
			t.Errorf("no schedule had a case of %q: %v", event, seen)
		}
	}
}

func newGroupModel(t *testing.T, seed uint64, seen map[string]int) *groupModel {
	genesis, err := metadata.Genesis([]*statepb.Broker{{Id: 1, FeatureLevel: metadata.FeatureLevel}})
	topics := metadata.NewMachine()
	testkit.Must(t, errors.Join(err, topics.Restore(genesis, nil)))
	m := &groupModel{
		t: t, random: rand.New(rand.NewPCG(seed, 848)), now: time.Unix(1, 0), view: topics.View(), machine: coordstate.NewMachine(),
		worker: map[metadata.PartitionID]string{}, turns: map[metadata.PartitionID]int{}, seen: seen,
	}
	for _, name := range modelTopics {
		m.changeTopic(name)
	}
	for range 5 {
		m.clients = append(m.clients, new(modelClient))
	}
	m.failOver()
	return m
}

func (m *groupModel) step() {
	c := m.clients[m.random.IntN(len(m.clients))]
	switch n := m.random.IntN(100); {
	case n < 2:
		m.changeTopic(modelTopics[m.random.IntN(len(modelTopics))])
	case n < 4:
		m.failOver()
	case n < 8:
		m.tick(time.Duration(m.random.IntN(30)) * time.Second)
	case n < 14:
		m.stop(c, n < 12)
	case n < 16 && !c.classic:
		m.subscribe(c)
	case n < 24:
		m.commitLate()
	case !c.running:
		m.start(c)
	default:
		m.act(c)
	}
}

// changeTopic creates a topic, grows it or deletes it.
func (m *groupModel) changeTopic(name string) {
	command := &statepb.MetadataCommand{TimeMs: m.now.UnixMilli()}
	switch topic := m.view.Topic(name); {
	case topic == nil:
		command.Kind = &statepb.MetadataCommand_CreateTopic{CreateTopic: &statepb.CreateTopic{Name: name, Id: m.newID(), Partitions: 1 + m.random.Int32N(4)}}
	case m.random.IntN(2) == 0:
		command.Kind = &statepb.MetadataCommand_AlterTopic{AlterTopic: &statepb.AlterTopic{Id: topic.GetId(), Partitions: int32(len(topic.GetPartitions()) + 1)}}
	default:
		command.Kind = &statepb.MetadataCommand_DeleteTopic{DeleteTopic: &statepb.DeleteTopic{Id: topic.GetId()}}
	}
	var err error
	m.view, err = m.view.With(command, m.view.Index()+1)
	testkit.Must(m.t, err)
	m.views = append(m.views, m.view)
	// A classic client knows topics only by name, and reads on in whichever has it.
	for _, c := range m.clients {
		if c.classic {
			maps.DeleteFunc(c.working, func(key metadata.PartitionID, _ int32) bool { return m.view.Deleted(key.TopicID) })
		}
	}
}

func (m *groupModel) newID() string {
	m.serial++
	return fmt.Sprint("id", m.serial)
}

// failOver starts a leader from a checkpoint.
func (m *groupModel) failOver() {
	state, lookup, err := m.machine.Checkpoint()
	m.machine = coordstate.NewMachine()
	testkit.Must(m.t, errors.Join(err, m.machine.Restore(state, lookup)))
	for _, c := range m.clients {
		if c.phase == awaiting {
			c.phase = joining
		}
	}
	m.runner, m.waiting = &kafkaGroup{name: modelGroup}, map[classic.Ticket]*modelClient{}
	m.runner.restore(m.machine, m.now)
}

func (m *groupModel) tick(passed time.Duration) {
	m.now = m.now.Add(passed)
	m.change(func(g *kafkaGroup, in consumer.Input) {
		g.classic.Tick(in.Now)
		if g.consumers != nil {
			m.seen["eviction"] += len(g.consumers.Tick(in, modelSession))
		}
	})
}

func (m *groupModel) apply(command *statepb.CoordinatorCommand) error {
	head, err := proto.Marshal(command)
	testkit.Must(m.t, err)
	m.index++
	_, err = m.machine.Apply(segment.Entry{Index: m.index, Head: head})
	return err
}

// change does what runtime.changeKafkaGroup does.
func (m *groupModel) change(change func(*kafkaGroup, consumer.Input)) {
	wasClassic, wasConsumer := len(m.machine.Classic(modelGroup).GetMembers()) > 0, m.runner.consumers != nil
	change(m.runner, consumer.Input{Now: m.now, View: m.view})
	command, answers := m.runner.flush(m.now)
	if command != nil {
		testkit.Must(m.t, m.apply(command))
	}
	if wasClassic && command.GetRecordConsumers() != nil {
		m.seen["upgrade"]++
	} else if wasConsumer && command.GetRecordClassic() != nil {
		m.seen["downgrade"]++
	}
	// A client's own timers stop it by the time that it is removed.
	for _, c := range m.clients {
		if len(c.working) > 0 && !m.isMember(c.id) {
			clear(c.working)
			c.removedAs = c.id
		}
	}
	for _, answer := range answers {
		if c := m.waiting[answer.To]; c != nil && c.ticket == answer.To {
			m.hearClassic(c, answer)
		}
	}
}

func (m *groupModel) isMember(id string) bool {
	return consumer.Find(m.machine.Consumers(modelGroup), id) != nil ||
		slices.ContainsFunc(m.runner.classic.Record().GetMembers(), func(c *statepb.ClassicMember) bool { return c.GetId() == id })
}

// take has a client begin to work on a partition.
func (m *groupModel) take(c *modelClient, key metadata.PartitionID) {
	for _, other := range m.clients {
		if _, working := other.working[key]; working && other != c {
			m.t.Fatalf("%v was given to %+v, while %+v works on it", key, c, other)
		}
	}
	if m.worker[key] != c.id {
		m.worker[key] = c.id
		m.turns[key]++
	}
	c.working[key] = 0
}

// commit has a client send a commit that may arrive at any later time, and reports how it would fare now.
func (m *groupModel) commit(c *modelClient) error {
	keys := slices.SortedFunc(maps.Keys(c.working), metadata.PartitionID.Compare)
	if len(keys) == 0 {
		return nil
	}
	key := keys[m.random.IntN(len(keys))]
	commit := delayedCommit{c.caller(), key, m.turns[key]}
	m.delayed = append(m.delayed, commit)
	return m.deliver(commit)
}

func (m *groupModel) deliver(commit delayedCommit) error {
	offset := &statepb.Offset{TopicId: commit.partition.TopicID, Partition: commit.partition.Partition}
	return m.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{
		Commit: &statepb.CommitOffsets{Group: modelGroup, Caller: commit.caller, Offsets: []*statepb.Offset{offset}},
	}})
}

func (m *groupModel) commitLate() {
	if len(m.delayed) == 0 {
		return
	}
	commit := m.delayed[max(0, len(m.delayed)-1-m.random.IntN(20))]
	sender := consumer.Find(m.machine.Consumers(modelGroup), commit.caller.GetMemberId())
	switch err := m.deliver(commit); {
	case err != nil:
		m.seen["refused commit"]++
	case commit.turn != m.turns[commit.partition] && !m.view.Deleted(commit.partition.TopicID):
		m.t.Fatalf("the commit %+v was taken after its partition had gone to %s", commit, m.worker[commit.partition])
	case sender.GetEpoch() > commit.caller.GetGeneration():
		m.seen["older commit"]++
	}
}

// converge lets the group settle without faults. Then each partition that is wanted has a worker, which can commit.
func (m *groupModel) converge() {
	m.calm = true
	for range 100 {
		m.tick(2 * time.Second)
		for _, c := range m.clients {
			if c.running {
				m.act(c)
			}
		}
	}
	record := m.machine.Consumers(modelGroup)
	if !consumer.Settled(record) {
		m.t.Fatalf("the group has not settled: %v", record)
	}
	for _, topic := range m.view.Topics() {
		wanted := slices.ContainsFunc(m.clients, func(c *modelClient) bool { return c.running && c.reads(topic.GetName()) })
		for _, key := range metadata.PartitionsOf(topic) {
			worked := slices.ContainsFunc(m.clients, func(c *modelClient) bool {
				_, working := c.working[key]
				return working && c.reads(topic.GetName())
			})
			if worked != wanted {
				m.t.Fatalf("%v of %q is wanted: %v, and worked on: %v, in %v %v", key, topic.GetName(), wanted, worked, record, m.machine.Classic(modelGroup))
			}
		}
	}
	for _, c := range m.clients {
		testkit.Must(m.t, m.commit(c))
	}
	// A new leader moves nothing, even if its metadata is old.
	m.failOver()
	m.view = m.views[m.random.IntN(len(m.views))]
	before := m.index
	for _, c := range m.clients {
		if c.running && !c.classic {
			m.heartbeat(c)
		}
	}
	if m.index != before {
		m.t.Fatalf("after a change of leader, %v became %v", record, m.machine.Consumers(modelGroup))
	}
}

func (c *modelClient) reads(topic string) bool {
	return slices.Contains(c.topics, topic) || (c.pattern != "" && regexp.MustCompile("^"+c.pattern+"$").MatchString(topic))
}
