package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A restore fills topics that have replicas but no name in any view. One command
// names them all, so a restore that fails or dies leaves nothing for a client to find.

// Staged reports whether the topic belongs to a restore that has not finished.
func (t *Topic) Staged() bool { return staged(t.Topic) }

func staged(t *statepb.Topic) bool {
	return t.GetRestoration() != nil && !t.GetRestoration().GetFinished()
}

var errRestoreGone = errcode.New(errcode.Invalid, "the restore was given up: it fell silent for too long, or another took its place")

// checkTarget refuses a restore whose topics cannot be shown.
func (e *edit) checkTarget(r *api.Restore) error {
	for _, topic := range e.before.Topics() {
		if r.GetWholeCluster() && topic.GetRestoration().GetId() != r.GetId() {
			return errcode.New(errcode.TopicExists, "the cluster is not empty: it has topic %q; restore into a new cluster, or restore one topic under a new name", topic.GetName())
		}
	}
	for _, topic := range r.GetTopics() {
		if taken := e.before.Topic(topic.GetName()); taken != nil && taken.GetId() != topic.GetId() {
			return errcode.New(errcode.TopicExists, "topic %q already exists: restore under another name", topic.GetName())
		}
	}
	return nil
}

// begun reports whether the restore's topics exist, and whether they are shown. They come and go together.
func (e *edit) begun(r *api.Restore) (begun, finished bool, _ error) {
	for _, wanted := range r.GetTopics() {
		topic := e.before.TopicByID(wanted.GetId())
		switch {
		case topic != nil && topic.GetRestoration().GetId() == r.GetId():
			return true, !topic.Staged(), nil
		case topic != nil || e.before.Deleted(wanted.GetId()):
			return false, false, errRestoreGone
		}
	}
	return false, false, nil
}

func (e *edit) beginRestore(b *statepb.BeginRestore) error {
	r := b.GetRestore()
	begun, finished, err := e.begun(r)
	if err != nil || finished {
		return err
	}
	if err := e.checkTarget(r); err != nil {
		return err
	}
	if begun {
		e.eachStaged(r.GetId(), func(t *statepb.Topic) { t.Restoration.ActiveMs = e.nowMs })
		return nil
	}
	// Only one of two such restores could finish, and the earlier one has most likely died.
	for _, other := range e.before.staged {
		if r.GetWholeCluster() || slices.ContainsFunc(r.GetTopics(), func(t *api.CatalogTopic) bool { return t.GetName() == other.GetName() }) {
			e.abandonRestore(other.GetRestoration().GetId())
		}
	}
	for _, t := range r.GetTopics() {
		topic, err := e.addTopic(&statepb.CreateTopic{
			Name: t.GetName(), Id: t.GetId(), Config: t.GetConfig(), Down: b.GetDown(),
			Partitions: int32(len(t.GetPartitionsMs())), ReplicationFactor: t.GetReplicationFactor(),
		})
		if err != nil {
			return errcode.New(errcode.CodeOf(err), "topic %q: %v", t.GetName(), err)
		}
		topic.Kept = topicconfig.Carry(t.GetConfig(), t.GetInherited(), e.defaults.topics)
		topic.Restoration = &statepb.Restoration{Id: r.GetId(), AsOfMs: r.GetAsOfMs() - t.GetDormantMs(), ActiveMs: e.nowMs}
	}
	return nil
}

func (e *edit) eachStaged(restoreID uint64, change func(*statepb.Topic)) {
	for _, topic := range e.before.staged {
		if topic.GetRestoration().GetId() == restoreID {
			change(e.topic(topic.GetId()))
		}
	}
}

func (e *edit) finishRestore(f *api.FinishRestoreRequest) error {
	r := f.GetRestore()
	begun, finished, err := e.begun(r)
	switch {
	case err != nil || finished:
		return err
	case !begun && len(r.GetTopics()) > 0:
		return errRestoreGone
	}
	if err := e.checkTarget(r); err != nil {
		return err
	}
	// To a backup of this cluster, the topics come to be now. Their records may be later still, by another cluster's clock.
	e.TimeMs = max(e.TimeMs, r.GetAsOfMs())
	e.eachStaged(r.GetId(), func(t *statepb.Topic) {
		t.Restoration.ActiveMs, t.Restoration.Finished, t.ConfiguredMs = e.TimeMs, true, e.TimeMs
		t.EpochBase = e.epochBase() // its name may have come and gone while it was staged
		for _, p := range t.GetPartitions() {
			p.CreatedMs = e.TimeMs
		}
	})
	if err := e.restoreConfigs(f.GetConfigs()); err != nil {
		return err
	}
	known := map[uint64]bool{}
	for _, h := range e.Holds {
		known[h.GetPlaceId()] = true
	}
	for _, h := range f.GetHolds() {
		topic := e.topic(h.GetTopicId())
		if topic != nil && topic.GetRestoration().GetId() != r.GetId() {
			return errcode.New(errcode.Invalid, "hold %q is on a topic that is no part of the restore", h.GetName())
		} else if topic != nil {
			topic.HoldsIndex = e.Index
		}
		if topic != nil || !known[h.GetPlaceId()] {
			e.Holds = append(e.Holds, h)
		}
	}
	if len(e.Holds) > maxHolds {
		return errcode.New(errcode.Invalid, "a cluster keeps the record of at most %d holds", maxHolds)
	}
	if err := e.addUsers(f.GetUsers()...); err != nil {
		return err
	}
	return e.addBindings(f.GetBindings())
}

func (e *edit) abandonRestore(id uint64) {
	for _, topic := range e.before.staged {
		if topic.GetRestoration().GetId() == id && e.topic(topic.GetId()) != nil {
			e.drop(topic)
			e.recordDeletion(&api.Deletion{TopicId: topic.GetId()})
		}
	}
}
