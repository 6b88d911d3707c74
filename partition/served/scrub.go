package served

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// maxDamagedRanges bounds what a partition remembers, and what a node reports. Past it, ranges are joined.
	maxDamagedRanges = 16
	// requestBytes is what the scrub counts for a request, so that small objects do not make it a flood.
	requestBytes = 256 << 10
)

// damagedRange is offsets whose object, or page of the manifest, the store lacks, cannot read, or has other bytes for.
type damagedRange struct {
	from, to int64
	err      error
}

func (d damagedRange) overlaps(e *statepb.Extent) bool {
	return d.from < e.GetEndOffset() && e.GetFirstOffset() < d.to
}

// damage returns the ranges that retention has not taken since, in order.
func (p *Partition) damage() (found []damagedRange) {
	tiers, t := p.leader.Applied().Tiers(), &p.tiering
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.damage {
		if d.from, d.to = max(d.from, tiers.LogStart), min(d.to, tiers.RemoteEnd); d.from < d.to {
			found = append(found, d)
		}
	}
	return found
}

// noteDamage does nothing for an extent that has left the manifest, and may so have been deleted, since it was looked up.
// The read barrier is for a leader that has been replaced without knowing it, whose manifest may be out of date.
func (s *Tiers) noteDamage(ctx context.Context, p ledPartition, e *statepb.Extent, err error) {
	if p.leader.ReadIndex(ctx) != nil {
		return
	}
	tiers := p.leader.Applied().Tiers()
	path, _ := tier.Path(ctx, s.Reader.Get, tiers.Roots, max(e.GetFirstOffset(), tiers.LogStart))
	if !slices.ContainsFunc(path, func(now *statepb.Extent) bool { return now.GetObject() == e.GetObject() }) {
		return
	}
	t := &p.tiering
	t.mu.Lock()
	defer t.mu.Unlock()
	t.damage = slices.DeleteFunc(t.damage, func(d damagedRange) bool { return d.to <= tiers.LogStart })
	i := slices.IndexFunc(t.damage, func(d damagedRange) bool { return d.to > e.GetFirstOffset() })
	if i < 0 {
		i = len(t.damage)
	} else if t.damage[i].overlaps(e) {
		return
	}
	s.Logger.Error("an object in the store is missing or damaged", "topic", p.topic.GetName(), "partition", p.number,
		"first_offset", e.GetFirstOffset(), "end_offset", e.GetEndOffset(), "error", err)
	if t.damage = slices.Insert(t.damage, i, damagedRange{e.GetFirstOffset(), e.GetEndOffset(), err}); len(t.damage) > maxDamagedRanges {
		t.damage[0].to = t.damage[1].to // The oldest, since the newest may still be stored again.
		t.damage = slices.Delete(t.damage, 1, 2)
	}
}

// clearDamage takes the offsets from..to off the ranges that begin among them.
func (p *Partition) clearDamage(from, to int64) {
	logStart, t := p.leader.Applied().Offsets().LogStart, &p.tiering
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, d := range t.damage {
		if d.from = max(d.from, logStart); d.from >= from && d.from < to {
			t.damage[i].from = to
		}
	}
	t.damage = slices.DeleteFunc(t.damage, func(d damagedRange) bool { return d.from >= d.to })
}

// scrubPass is a leader's way through a partition's objects. It begins anywhere and wraps
// around, so that the far end is reached even if leaders change more often than a pass takes.
type scrubPass struct {
	// A pass that is running goes from first to end, and from the log start to first. The next pass begins at beginAt.
	running, wrapped bool
	first, next, end int64
	beginAt          time.Time
	// recheckAt is when to see whether the damage has been repaired, and rechecked where that last got to.
	recheckAt time.Time
	rechecked int64
}

// scrubAll takes one object of each partition in turn.
func (s *Tiers) scrubAll(ctx context.Context) {
	for busy := false; ctx.Err() == nil && (busy || wait.Sleep(ctx, s.Pace)); {
		busy = false
		for p := range s.led() {
			if s.claim.Failure() == nil && s.scrubNext(ctx, p) {
				busy = true
			}
		}
	}
}

// scrubNext reports whether it has got anywhere.
func (s *Tiers) scrubNext(ctx context.Context, p ledPartition) bool {
	ctx, cancel := p.withinTerm(ctx)
	defer cancel()
	pass, tiers := &p.tiering.scrub, p.leader.Applied().Tiers()
	if len(tiers.Roots) == 0 {
		return false
	}
	if offset := p.tiering.suspect.Swap(0) - 1; offset >= 0 {
		s.scrubObject(ctx, p, offset)
	}
	if damage := p.damage(); len(damage) > 0 && !time.Now().Before(pass.recheckAt) {
		d := damage[max(slices.IndexFunc(damage, func(d damagedRange) bool { return d.from >= pass.rechecked }), 0)]
		pass.rechecked = s.scrubObject(ctx, p, d.from)
		pass.recheckAt = time.Now().Add(s.Pace)
	}
	if !pass.running {
		if time.Now().Before(pass.beginAt) {
			return false
		}
		pass.first = tiers.LogStart + rand.Int64N(tiers.RemoteEnd-tiers.LogStart)
		pass.next, pass.end, pass.running, pass.wrapped = pass.first, tiers.RemoteEnd, true, false
	}
	if pass.next >= min(pass.end, tiers.RemoteEnd) && !pass.wrapped {
		pass.next, pass.wrapped = 0, true
	}
	pass.next = max(pass.next, tiers.LogStart)
	if pass.wrapped && pass.next >= min(pass.first, tiers.RemoteEnd) {
		pass.running, pass.beginAt = false, time.Now().Add(scrubPaces*s.Pace)
		return false
	}
	end := s.scrubObject(ctx, p, pass.next)
	moved := end > pass.next
	pass.next = end
	return moved
}

// scrubObject reads all of the object that has an offset, slowly. It returns the offset after what it has judged.
func (s *Tiers) scrubObject(ctx context.Context, p ledPartition, offset int64) int64 {
	fetch := func(ctx context.Context, e *statepb.Extent) (*tier.Node, error) {
		wait.Sleep(ctx, time.Duration(max(e.GetLength(), requestBytes))*time.Second/time.Duration(s.ScrubBytesPerSecond))
		node, err := s.fetch(ctx, e)
		if err == nil {
			s.Host.Counters().ScrubbedStoreBytes.Add(uint64(e.GetLength()))
		}
		return node, err
	}
	path, err := tier.Path(ctx, fetch, p.leader.Applied().Tiers().Roots, offset)
	if len(path) == 0 {
		return offset
	}
	object := path[len(path)-1]
	var index *tier.Node
	if err == nil {
		index, err = fetch(ctx, object)
	}
	for i := 0; err == nil && i < len(index.GetExtents()); i++ {
		_, err = fetch(ctx, index.GetExtents()[i])
	}
	switch {
	case err == nil:
		p.clearDamage(object.GetFirstOffset(), object.GetEndOffset())
	case errors.Is(err, tier.ErrDamaged) || s.unreadable(ctx, err):
		s.noteDamage(ctx, p, object, err)
	default:
		return offset
	}
	return object.GetEndOffset()
}

// unreadable reports whether a failure is the object's own, since the store answers for another: it has been archived,
// its permissions or its key have changed, or it is on a bad sector. To wait for it would stop the scrub, and tell nobody.
func (s *Tiers) unreadable(ctx context.Context, err error) bool {
	return (objectstore.Permanent(err) || errors.Is(err, syscall.EIO)) && s.claim.Confirm(ctx) == nil
}
