package replication

import (
	"cmp"
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

// stampInterval bounds how long a change goes without a stamp (package lineage).
const stampInterval = time.Second

// footprint is what a rollback of a replica would undo.
type footprint struct {
	hard          hardState
	last, applied segment.Position
}

// keepLedger saves the ledger in the background, so that no write waits for it.
func (h *Host) keepLedger(ctx context.Context) {
	for failing := false; ; {
		wait.For(ctx, h.ledger.Urgent(), stampInterval)
		if ctx.Err() != nil {
			return
		}
		err := h.saveLedger()
		if err != nil && !failing {
			h.config.Logger.Warn("cannot record how far this directory and the other brokers' have got", "error", err)
		}
		failing = err != nil
	}
}

func (h *Host) saveLedger() error {
	return h.ledger.Save(func() map[string]segment.Position {
		changed := map[string]segment.Position{}
		for id := range h.unstamped.take() {
			g := h.Group(id)
			if g == nil {
				continue
			}
			// An idle group does not change, and the supervisor adds one that is so no longer.
			if !g.idle.Load() {
				h.unstamped.add(id)
			}
			if now, ok := g.footprint(); ok && now != g.stamped {
				g.stamped, changed[g.id] = now, now.applied
			}
		}
		return changed
	})
}

func (g *Group) footprint() (now footprint, ok bool) {
	r := g.opened.Load()
	if r == nil {
		return now, false
	}
	now = footprint{hard: g.hard.get(), last: r.log.Last(), applied: segment.Position{Index: r.appliedIndex()}}
	now.applied.Term, ok = r.log.Term(now.applied.Index)
	return now, ok
}

// vouched reports whether the replica may vote, acknowledge and campaign: no peer
// in reach knows that this node's directory has been further than it is.
func (g *Group) vouched() bool {
	if !g.surveyed.Load() && (!time.Now().Before(g.surveyEnds) || g.detector.Surveyed(g.peers())) {
		g.surveyed.Store(true)
	}
	// A try ends only after its verdict has taken effect, so that is read last.
	return g.surveyed.Load() && !wait.Closed(g.network.Fenced())
}

func (g *Group) awaitVouched(ctx context.Context) error {
	for !g.vouched() {
		if err := cmp.Or(g.network.Err(), ctx.Err()); err != nil {
			return err
		}
		if changed := g.detector.Changed(); !g.vouched() {
			wait.For(ctx, changed, time.Until(g.surveyEnds))
		}
	}
	return nil
}
