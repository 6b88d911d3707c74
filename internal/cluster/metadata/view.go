package metadata

import (
	"iter"
	"slices"
	"strconv"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/acl"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// GroupID names the metadata group.
	GroupID = "metadata"
	// CoordinatorsID is the id of the pseudo-topic whose partitions are the coordinator groups.
	CoordinatorsID = "coordinator"
	// CoordinatorCount is fixed when a cluster is founded.
	CoordinatorCount = 8
	// DefaultReplicas applies once the cluster has that many brokers.
	DefaultReplicas = 3
	// MaxVoters bounds the brokers that vote in the metadata group. The rest only follow it.
	MaxVoters = 5
)

// View is the metadata as of one command. Nothing reachable from it may be changed.
type View struct {
	// state has no topics. They are in the indexes.
	state *statepb.MetadataState
	// checkpoint is the state from which commands have led to this one. Revisions count from there.
	checkpoint *statepb.MetadataState
	indexes
	defaults defaults
	// topics lists byName when it is first asked for.
	topics func() []*Topic
	policy func() *acl.Policy
	// abandoned has the brokers that were given up for dead or have been removed.
	abandoned    []int32
	featureLevel uint32
}

// Topic is a stored topic with its settings parsed.
type Topic struct {
	*statepb.Topic
	Settings topicconfig.Config
	// Inherited has the cluster's defaults for topics, with the earlier ones that this topic keeps.
	Inherited map[string]string
	// Protected has the groups whose unread records retention keeps.
	Protected []string
	// holds has those that have not been released. They may have run out.
	holds []*api.Hold
	// The revisions of its last change and of its creation.
	revision, firstRevision uint64
}

// MaxLag returns the lag at which a partition holds producers back, or 0 if none does.
func (t *Topic) MaxLag() int64 {
	if len(t.Protected) == 0 {
		return 0
	}
	return max(t.Settings.ProtectMaxLag, 0)
}

// GroupID names the Raft group of one partition.
func (t *Topic) GroupID(partition int32) string { return PartitionGroup(t.GetId(), partition) }

// PartitionGroup names the Raft group of one partition of a topic.
func PartitionGroup(topicID string, partition int32) string {
	return topicID + "-" + strconv.Itoa(int(partition))
}

// Index is that of the last command that changed the view; 0 before a node has any metadata.
func (v *View) Index() uint64 { return v.state.GetIndex() }

// Brokers returns the brokers, in the order in which they joined.
func (v *View) Brokers() []*statepb.Broker { return v.state.GetBrokers() }

// Broker returns a broker, or nil.
func (v *View) Broker(id int32) *statepb.Broker { return findBroker(v.Brokers(), id) }

func findBroker(brokers []*statepb.Broker, id int32) *statepb.Broker {
	for _, broker := range brokers {
		if broker.GetId() == id {
			return broker
		}
	}
	return nil
}

// Draining reports whether a broker is being decommissioned.
func (v *View) Draining(id int32) bool { return slices.Contains(v.state.GetDraining(), id) }

// Abandoned reports whether a broker has been given up for dead.
func (v *View) Abandoned(id int32) bool { return slices.Contains(v.abandoned, id) }

// Removed returns the brokers that have been decommissioned.
func (v *View) Removed() []*statepb.Member { return v.state.GetRemoved() }

// Hosts reports whether a broker holds, or is to hold, any partition or coordinator.
func (v *View) Hosts(id int32) bool {
	return slices.ContainsFunc(v.Placed(), func(t *Topic) bool {
		return slices.ContainsFunc(t.GetPartitions(), func(p *statepb.Placement) bool { return Hosts(p, id) })
	})
}

// Hosts reports whether a broker must run a replica of a partition.
func Hosts(partition *statepb.Placement, id int32) bool {
	return slices.Contains(partition.GetReplicas(), id) || slices.Contains(partition.GetLeaving(), id)
}

// Topics returns the topics, by name.
func (v *View) Topics() []*Topic { return v.topics() }

// Topic returns a topic, or nil.
func (v *View) Topic(name string) *Topic { return v.byName.get(name) }

// TopicByID returns a topic, or nil.
func (v *View) TopicByID(id string) *Topic { return v.byID.get(id) }

// TopicNames returns the names of those of the topics that clients can see.
func (v *View) TopicNames(ids []string) (names []string) {
	for _, id := range ids {
		if topic := v.byID.get(id); topic != nil && !topic.Staged() {
			names = append(names, topic.GetName())
		}
	}
	return names
}

// Protecting returns the topics that protect a group, by name.
func (v *View) Protecting(group string) []*Topic { return v.protecting.get(group).valuesFrom("") }

// ProtectedGroups returns the groups that any topic protects.
func (v *View) ProtectedGroups() iter.Seq[string] { return v.protecting.keys() }

// Deleted reports whether a topic's deletion was committed.
func (v *View) Deleted(id string) bool { return v.deleted.get(id) }

// Coordinators returns the coordinator groups as a topic.
func (v *View) Coordinators() *Topic { return &Topic{Topic: v.state.GetCoordinators()} }

// Placed returns everything that has partitions: the coordinators, the topics, and those that are being restored.
func (v *View) Placed() []*Topic {
	return slices.Concat([]*Topic{v.Coordinators()}, v.Topics(), v.staged)
}

// Staged returns the topics that are being restored.
func (v *View) Staged() []*Topic { return v.staged }

// Moving returns those of Placed that have a partition on the move.
func (v *View) Moving() []*Topic {
	var topics []*Topic
	if coordinators := v.Coordinators(); slices.ContainsFunc(coordinators.GetPartitions(), (*statepb.Placement).GetMoving) {
		topics = append(topics, coordinators)
	}
	return append(topics, v.moving.valuesFrom("")...)
}

// Deletions returns the latest deletions, oldest first.
func (v *View) Deletions() []*api.Deletion { return v.state.GetDeletions() }

// StoreAnchor returns the id of the cluster whose anchor the object store must have. It is empty until the store is used.
func (v *View) StoreAnchor() string { return v.state.GetStoreAnchor() }

// PartitionCount returns how many partitions the topics have.
func (v *View) PartitionCount() int { return v.totals.partitions }

// TimeMs is the latest time that anything in the view bears.
func (v *View) TimeMs() int64 { return v.state.GetTimeMs() }

// Catalog returns what a backup keeps of the view.
func (v *View) Catalog() *api.Catalog {
	catalog := &api.Catalog{Holds: v.Holds(), Users: v.Users(), Bindings: v.Bindings(), UsersMs: v.state.GetUsersMs(), Configs: v.Configs(), ConfigsMs: v.state.GetConfigsMs()}
	for _, t := range v.Topics() {
		// A restore places replicas anew, and must give no partition fewer than it had.
		_, replicas := FactorRange(t.Topic)
		topic := &api.CatalogTopic{
			Name: t.GetName(), Id: t.GetId(), Config: t.GetConfig(), ConfiguredMs: t.GetConfiguredMs(),
			Inherited:         topicconfig.Guarded(t.GetConfig(), t.Inherited),
			ReplicationFactor: int32(replicas),
		}
		r := t.GetRestoration()
		topic.RestoredMs, topic.DormantMs = r.GetActiveMs(), r.GetActiveMs()-r.GetAsOfMs()
		for _, p := range t.GetPartitions() {
			topic.PartitionsMs = append(topic.PartitionsMs, p.GetCreatedMs())
		}
		catalog.Topics = append(catalog.Topics, topic)
	}
	return catalog
}

// Member returns a broker as a member of groups.
func Member(broker *statepb.Broker) statemachine.Member {
	return statemachine.Member{Node: broker.GetId(), Disk: broker.GetDisk()}
}

// Placement returns where a partition's group should run.
func (v *View) Placement(partition *statepb.Placement) statemachine.Placement {
	placement := statemachine.Placement{Epoch: v.Index(), Abandoned: v.abandoned}
	if partition.GetMoving() {
		placement.MovedAt = partition.GetEpoch()
	}
	for _, id := range partition.GetReplicas() {
		placement.Voters = append(placement.Voters, Member(v.Broker(id)))
	}
	return placement
}

// OwnPlacement returns where the metadata group should run.
func (v *View) OwnPlacement() statemachine.Placement {
	placement := statemachine.Placement{Epoch: v.Index(), Abandoned: v.abandoned}
	for _, broker := range v.Brokers() {
		if len(placement.Voters) < MaxVoters && !v.Draining(broker.GetId()) {
			placement.Voters = append(placement.Voters, Member(broker))
		} else {
			placement.Learners = append(placement.Learners, Member(broker))
		}
	}
	return placement
}
