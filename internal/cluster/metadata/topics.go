package metadata

import (
	"cmp"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxPartitions        = clusterconfig.MaxPartitions
	maxClusterPartitions = 100_000
	maxReplicas          = clusterconfig.MaxReplicas
	maxNameLength        = 249
)

// CheckName returns why a topic name is not allowed, or nil.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameLength || name == "." || name == ".." || strings.ContainsFunc(name, func(c rune) bool { return !nameRune(c) }) {
		return errcode.New(errcode.Invalid, `topic name %.300q is not valid: use 1 to %d of A-Z a-z 0-9 . _ - (but not "." or "..")`, name, maxNameLength)
	}
	return nil
}

func nameRune(c rune) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '.' || c == '_' || c == '-'
}

func (e *edit) createTopic(c *statepb.CreateTopic) error {
	if existing := e.before.Topic(c.GetName()); existing != nil {
		if existing.GetId() == c.GetId() {
			return nil // a retry
		}
		return errcode.New(errcode.TopicExists, "topic %q already exists", c.GetName())
	}
	if e.before.TopicByID(c.GetId()) != nil || e.before.Deleted(c.GetId()) {
		return errcode.New(errcode.Invalid, "topic id %s has been used before", c.GetId())
	}
	topic, err := e.addTopic(c)
	if err != nil {
		return err
	}
	return e.checkTiers(topicconfig.Config{}, topic)
}

func (e *edit) addTopic(c *statepb.CreateTopic) (*statepb.Topic, error) {
	partitions := cmp.Or(c.GetPartitions(), int32(e.defaults.settings.Partitions))
	replicas := cmp.Or(c.GetReplicationFactor(), int32(e.defaults.settings.Replicas), e.before.UsualReplicas())
	if err := cmp.Or(e.checkShape(0, partitions, replicas), e.checkRoomForDeletion()); err != nil {
		return nil, err
	}
	if err := e.checkSettings(c.GetConfig(), replicas); err != nil {
		return nil, err
	}
	topic := &statepb.Topic{Name: c.GetName(), Id: c.GetId(), Config: c.GetConfig(), ConfiguredMs: e.TimeMs}
	topic.EpochBase = e.epochBase()
	e.put(topic.GetId(), topic)
	e.grow(topic, int(partitions))
	e.demand(topic, int(replicas), c.GetDown())
	return topic, e.assign(topic, 0, c.GetAssignments(), int(replicas))
}

// grow adds partitions that have no replicas yet, up to count.
func (e *edit) grow(topic *statepb.Topic, count int) {
	for len(topic.Partitions) < count {
		topic.Partitions = append(topic.Partitions, &statepb.Placement{CreatedMs: e.TimeMs})
		e.addedPartitions++
	}
}

// replicationFactor is that of the first partition, which is what Kafka gives new ones.
func replicationFactor(topic *statepb.Topic) int { return len(topic.GetPartitions()[0].GetReplicas()) }

func (e *edit) checkShape(had int, partitions, replicas int32) error {
	if partitions < 1 || partitions > maxPartitions {
		return errcode.New(errcode.Invalid, "a topic has 1 to %d partitions, not %d", maxPartitions, partitions)
	}
	if int(partitions) < had {
		return errcode.New(errcode.Invalid, "the topic has %d partitions, and their number can only grow", had)
	}
	total := e.before.totals.partitions + e.addedPartitions + int(partitions) - had
	if total > maxClusterPartitions {
		return errcode.New(errcode.Invalid, "a cluster has at most %d partitions, and this would make %d", maxClusterPartitions, total)
	}
	if replicas < 1 || replicas > maxReplicas {
		return errcode.New(errcode.InvalidReplication, "the replication factor is 1 to %d, not %d", maxReplicas, replicas)
	}
	if int(replicas) > e.active() {
		return errcode.New(errcode.InvalidReplication, "replication factor %d needs %d brokers, and the cluster has %d", replicas, replicas, e.active())
	}
	return nil
}

func (e *edit) alterTopic(a *statepb.AlterTopic) error {
	if e.before.TopicByID(a.GetId()) == nil {
		return errcode.New(errcode.UnknownTopic, "the topic has been deleted")
	}
	topic := e.topic(a.GetId())
	had := len(topic.GetPartitions())
	partitions, replicas := cmp.Or(a.GetPartitions(), int32(had)), cmp.Or(a.GetReplicationFactor(), int32(replicationFactor(topic)))
	if err := e.checkShape(had, partitions, replicas); err != nil {
		return err
	}
	e.grow(topic, int(partitions))
	if a.GetReplicationFactor() == 0 {
		e.demandAsIs(topic, a.GetDown())
	} else {
		e.demand(topic, int(replicas), a.GetDown())
	}
	return cmp.Or(e.assign(topic, had, a.GetAssignments(), int(replicas)), e.configure(topic, a), e.checkSettings(topic.GetConfig(), replicas),
		e.checkTiers(e.before.TopicByID(a.GetId()).Settings, topic))
}

func (e *edit) drop(topic *Topic) {
	e.put(topic.GetId(), nil)
	e.addedPartitions -= len(topic.GetPartitions())
}

func (e *edit) deleteTopic(d *statepb.DeleteTopic) error {
	topic := e.before.TopicByID(d.GetId())
	if topic == nil {
		return nil // a retry
	}
	if err := topic.CheckNotHeld(e.nowMs); err != nil {
		return err
	}
	e.drop(topic)
	e.retireEpochs(topic, d)
	// The next topic of this name must not seem to be there at the same time.
	e.TimeMs = max(e.TimeMs, d.GetTimeMs())
	e.recordDeletion(&api.Deletion{
		TopicId: d.GetId(), Topic: topic.GetName(), CreatedMs: topic.GetPartitions()[0].GetCreatedMs(),
		TimeMs: d.GetTimeMs(), WrittenMs: d.GetWrittenMs(), EndTotal: d.GetEndTotal(),
	})
	return nil
}
