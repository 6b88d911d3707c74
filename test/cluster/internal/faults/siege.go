package faults

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// breakages are the ways in which a broker stays broken. Clients can still reach it wherever that is possible.
var breakages = map[Kind]func(t *turn, id int) error{
	"dead":          func(t *turn, id int) error { return t.Wipe(id) },
	"dark":          func(t *turn, id int) error { return t.PowerCut(id) },
	"paused":        harm(func(t *turn, id int) { t.Pause(id) }),
	"isolated":      harm(func(t *turn, id int) { t.Isolate(id) }),
	"mute":          toEachPeer(func(t *turn, id, peer int) { t.CutOneWay(id, peer) }),
	"deaf":          toEachPeer(func(t *turn, id, peer int) { t.CutOneWay(peer, id) }),
	"no-calls":      toEachPeer(func(t *turn, id, peer int) { t.CutCalls(id, peer) }),
	"no-callers":    toEachPeer(func(t *turn, id, peer int) { t.CutCalls(peer, id) }),
	"half-linked":   harm(func(t *turn, id int) { t.Cut(id, pick(t.random, t.IDs())) }),
	"slow-disk":     harm(func(t *turn, id int) { t.sim.SlowDisk(id, 5*time.Second) }),
	"hung-disk":     harm(func(t *turn, id int) { t.sim.SlowDisk(id, 24*time.Hour) }),
	"full-disk":     harm(func(t *turn, id int) { t.SetFreeBytes(id, 0) }),
	"failed-writes": harm(func(t *turn, id int) { t.FailWrites(id, "") }),
	"failed-syncs":  harm(func(t *turn, id int) { t.FailSyncs(id, "") }),
}

func harm(do func(t *turn, id int)) func(*turn, int) error {
	return func(t *turn, id int) error {
		do(t, id)
		return nil
	}
}

func toEachPeer(cut func(t *turn, id, peer int)) func(*turn, int) error {
	return harm(func(t *turn, id int) {
		for _, peer := range t.IDs() {
			cut(t, id, peer)
		}
	})
}

// breakForGood breaks one broker, and a second if every Raft group keeps a majority without both.
func (t *turn) breakForGood() error {
	defer t.holdAll()()
	t.victim()
	if second := pick(t.random, t.IDs(t.victims...)); len(t.IDs()) >= 5 && !t.plans(BeginMoves) && !t.shareAGroup(t.victims[0], second) {
		t.victims = append(t.victims, second)
	}
	// A fault of the moment on its links would otherwise last too, and one between
	// it and the clients is not among those that a cluster can notice.
	t.network.Lock()
	defer t.network.Unlock()
	for _, id := range t.victims {
		t.sim.Abandon(id)
	}
	t.step.Kind = pick(t.random, slices.Sorted(maps.Keys(breakages)))
	breakage := breakages[t.step.Kind]
	t.step.Kind = BreakForGood + ":" + t.step.Kind
	for _, id := range t.victims {
		if err := breakage(t, id); err != nil {
			return err
		}
	}
	return nil
}

func (t *turn) plans(kind Kind) bool {
	return slices.ContainsFunc(slices.Concat(t.schedule.Lanes...), func(s Step) bool { return s.Kind == kind })
}

func (t *turn) shareAGroup(a, b int) bool {
	// A broker without replicas has no such folder.
	ofA, _ := t.Disk(a).ReadDir(filepath.Join(t.Dir(a), "logs"))
	ofB, _ := t.Disk(b).ReadDir(filepath.Join(t.Dir(b), "logs"))
	return slices.ContainsFunc(ofA, func(group string) bool { return slices.Contains(ofB, group) })
}

// beginMoves asks for a change of membership and does not wait for it, so that the break can
// come at any stage. The request may be refused, or be lost. No group gets fewer than three voters.
func (t *turn) beginMoves() error {
	if len(t.IDs()) < 4 {
		return nil
	}
	ctx, cancel := context.WithTimeout(t.ctx, attemptTimeout)
	defer cancel()
	broker := t.API(t.victim())
	for _, topic := range t.topics {
		_, _ = broker.AlterTopic(ctx, &api.AlterTopicRequest{Name: topic, ReplicationFactor: 4})
	}
	t.linger()
	for _, topic := range t.topics {
		_, _ = broker.AlterTopic(ctx, &api.AlterTopicRequest{Name: topic, ReplicationFactor: 3})
	}
	return nil
}
