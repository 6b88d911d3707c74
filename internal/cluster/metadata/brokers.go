package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// maxBrokers is checked by the leader before it proposes, so it decides nothing in the log.
const maxBrokers = 256

// CheckRoomForBroker refuses a new broker if the cluster is at its limit.
func (v *View) CheckRoomForBroker(id int32) error {
	if len(v.Brokers()) >= maxBrokers && v.Broker(id) == nil {
		return errcode.New(errcode.Invalid, "a cluster has at most %d brokers, those that are down included: decommission one first", maxBrokers)
	}
	return nil
}

// active counts the brokers that can be given replicas.
func (e *edit) active() int { return len(e.Brokers) - len(e.Draining) }

// placed returns a changeable copy of the coordinators and of each topic.
func (e *edit) placed() []*statepb.Topic {
	var topics []*statepb.Topic
	for _, topic := range e.before.Placed() {
		topics = append(topics, e.topic(topic.GetId()))
	}
	return topics
}

// CheckRegister refuses a broker that has been removed, or that would lower the feature level.
func (v *View) CheckRegister(broker *statepb.Broker) error {
	if slices.ContainsFunc(v.Removed(), func(m *statepb.Member) bool { return m.GetDisk() == broker.GetDisk() }) {
		return errcode.New(errcode.UnknownBroker, "broker %d has been decommissioned", broker.GetId())
	}
	// 0.1.0 applies any level, so entries of level 1 do too.
	if v.featureLevel > 1 && broker.GetFeatureLevel() < v.featureLevel {
		return errcode.New(errcode.Invalid, "broker %d has feature level %d, and the cluster has reached level %d: run a newer version of the broker",
			broker.GetId(), broker.GetFeatureLevel(), v.featureLevel)
	}
	return nil
}

func (e *edit) register(broker *statepb.Broker) error {
	if err := e.before.CheckRegister(broker); err != nil {
		return err
	}
	if i := slices.IndexFunc(e.Brokers, func(b *statepb.Broker) bool { return b.GetId() == broker.GetId() }); i >= 0 {
		e.Brokers[i], e.Abandoned = broker, without(e.Abandoned, broker.GetId())
		return nil
	}
	e.Brokers = append(e.Brokers, broker)
	if want := min(e.active(), DefaultReplicas); replicationFactor(e.Coordinators) < want {
		e.demand(e.topic(CoordinatorsID), want, nil)
	}
	return nil
}

// decommission never lowers a topic's replication factor by itself.
func (e *edit) decommission(d *statepb.Decommission) error {
	id := d.GetId()
	switch {
	case e.before.Broker(id) == nil:
		return errcode.New(errcode.UnknownBroker, "the cluster has no broker %d", id)
	case e.active() == 1 && !e.before.Draining(id):
		return errcode.New(errcode.Invalid, "broker %d is the last one", id)
	}
	if slices.Contains(d.GetDown(), id) {
		e.Abandoned = append(without(e.Abandoned, id), id)
	}
	if e.before.Draining(id) {
		return nil
	}
	e.Draining = append(e.Draining, id)
	for _, topic := range e.placed() {
		_, replicas := FactorRange(topic)
		if replicas > e.active() && topic.GetId() != CoordinatorsID {
			return errcode.New(errcode.InvalidReplication, "topic %q has %d replicas, and %d brokers would remain: add a broker, or lower its replication factor",
				topic.GetName(), replicas, e.active())
		}
		e.demandEach(topic, d.GetDown(), func(p *statepb.Placement) int { return min(len(p.GetReplicas()), e.active()) })
	}
	return nil
}

// removeBroker drops a draining broker once it holds nothing.
func (e *edit) removeBroker(id int32) {
	if !e.before.Draining(id) || e.before.Hosts(id) {
		return
	}
	e.Removed = append(e.Removed, &statepb.Member{Node: id, Disk: e.before.Broker(id).GetDisk()})
	e.Brokers = slices.DeleteFunc(e.Brokers, func(b *statepb.Broker) bool { return b.GetId() == id })
	e.Draining, e.Abandoned = without(e.Draining, id), without(e.Abandoned, id)
}
