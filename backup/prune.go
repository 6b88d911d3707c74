package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A prune writes an archive, which does for every time from the horizon on what the chain's first entries did,
// without what only earlier times need. Its steps are safe to stop at any point:
//
//  1. It stores a claim, and only then reads the backup.
//  2. It writes the archive under its own name. No reader looks there.
//  3. It stores its record. That one object is what makes readers use the archive.
//  4. If no later prune has made a claim, it deletes what the archive has replaced.
//
// It touches no head that is in use and no entry beyond those that it replaces, so a run goes on beside it. A later
// prune whose claim step 4 did not see has read this one's record, and so builds on nothing that is deleted. One that
// it did see may have read an earlier record, which is why the deleting is left to the last.
//
// Objects are only ever added and deleted. So a reader that knows nothing of prunes finds what it always did, or fails.

// maxClockSkew is how far in the future a time may be, by this machine's clock, and still be taken for the present.
const maxClockSkew = time.Minute

// PruneConfig says what to prune.
type PruneConfig struct {
	// From is the backup's URL.
	From string
	// Before is the earliest time that must stay restorable. If the backup ends earlier, its newest time stays.
	Before time.Time
	// DryRun only finds out what would happen.
	DryRun bool
	// Progress, if set, is called one call at a time, and must be quick.
	Progress func(Progress)
}

// PruneResult is what a prune has done, or would do.
type PruneResult struct {
	// The backup could be restored from OldestBefore on, and can be from Oldest to Newest.
	OldestBefore, Oldest, Newest time.Time
	// Bytes is the size that is left. CopiedBytes is what had to be written anew, before anything was freed.
	Bytes, FreedBytes, CopiedBytes int64
	// Held names the topics whose earlier times a hold has kept.
	Held []string
	// Removed are the deleted topics that can no longer be restored.
	Removed []DeletedTopic
	// ProblemCount is how many objects a dry run has found missing. The prune fails with [ErrDamaged] if it would keep one.
	ProblemCount int64
}

// Prune deletes from a backup what only the times before cfg.Before need. Records that a topic still had at that time
// stay, however old. A topic with a hold in force, when the backup last saw it, keeps all its times.
//
// It needs no cluster, and is safe beside a run, a restore and another prune, of which the earlier gets [ErrTakenOver].
// If it is stopped, the backup is as before or as after, and the next prune removes what it left.
func Prune(ctx context.Context, cfg PruneConfig) (PruneResult, error) {
	objects, err := openStore(cfg.From)
	if err != nil {
		return PruneResult{}, err
	}
	defer objects.Close()
	return prune(ctx, objects, cfg)
}

func prune(ctx context.Context, objects objectstore.Store, cfg PruneConfig) (PruneResult, error) {
	if cfg.Before.UnixMilli() <= 0 {
		return PruneResult{}, failure(client.ErrInvalid, "a prune needs the time, after 1970, from which the backup must stay restorable")
	}
	// Nothing is written to a place that has no backup.
	result, err := withView(ctx, objects, func(v view) (PruneResult, error) {
		if cfg.Before.UnixMilli() > v.head.GetRestorableMs() && time.Until(cfg.Before) > maxClockSkew {
			return PruneResult{}, failure(client.ErrInvalid, "%s is in the future; give a time that has passed", formatTime(cfg.Before))
		}
		if err := v.checkComplete(); err != nil || !cfg.DryRun {
			return PruneResult{}, err
		}
		p := &pruner{objects: objects, cfg: cfg, id: idAfter("")}
		if err := p.build(ctx, v); err != nil {
			return PruneResult{}, err
		}
		found, err := takeInventory(ctx, v)
		p.result.ProblemCount = found.count
		if found.count > 0 {
			err = nil
		}
		return p.result, err
	})
	if err != nil || cfg.DryRun {
		return result, err
	}
	earlier, err := listRoots(ctx, objects, prunesPrefix, "")
	if err != nil {
		return PruneResult{}, err
	}
	id := idAfter(earlier.latest())
	if len(earlier.claimed) > 0 {
		// A prune that was stopped may have filled the store. One that moves no horizon makes room first.
		if err := (&pruner{objects: objects, cfg: PruneConfig{Before: time.UnixMilli(0)}, id: id}).run(ctx); err != nil {
			return PruneResult{}, err
		}
		id = idAfter(id)
	}
	p := &pruner{objects: objects, cfg: cfg, id: id}
	if err := p.run(ctx); err != nil {
		return PruneResult{}, err
	}
	return p.result, nil
}

type pruner struct {
	objects objectstore.Store
	cfg     PruneConfig
	id      string

	record *statepb.BackupPrune
	result PruneResult
}

func (p *pruner) run(ctx context.Context) error {
	if err := putFrame(ctx, p.objects, prunesPrefix+p.id+claimSuffix, new(statepb.BackupClaim)); err != nil {
		return err
	}
	s, err := p.prepare(ctx)
	if err != nil {
		// The claim stays, to say that whatever is left of the archive never had a record.
		cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
		defer cancel()
		_ = deleteEach(cleaning, p.objects, archivePrefix+p.id+"/", entryPath.MatchString) // or the next prune does
		// What seems to be damage may be a later prune's work.
		if later := p.checkLatest(ctx); errors.Is(later, ErrTakenOver) {
			return later
		}
		return err
	}
	if err := putFrame(ctx, p.objects, prunesPrefix+p.id, p.record); err != nil {
		return err
	}
	if err := p.checkLatest(ctx); err != nil {
		return err
	}
	return s.run(ctx)
}

// prepare does all that comes before the record is stored.
func (p *pruner) prepare(ctx context.Context) (*sweep, error) {
	prunes, err := listRoots(ctx, p.objects, prunesPrefix, "")
	if err != nil {
		return nil, err
	}
	v, err := readView(ctx, p.objects, last(prunes.stored))
	if err != nil {
		return nil, err
	}
	if err := p.build(ctx, v); err != nil {
		return nil, err
	}
	// That took time. The archive must fit the backup as it is now, and must be readable, before anything rests on it.
	now := view{objects: p.objects, prune: p.record}
	if now.head, err = readHead(ctx, p.objects); err != nil {
		return nil, err
	}
	for _, h := range holdsInForce(now.head) {
		if horizonOf(p.record, h.GetTopicId()) > horizonOf(v.prune, h.GetTopicId()) {
			return nil, failure(client.ErrHeld, "nothing was pruned: hold %q was placed on topic %q meanwhile; prune again, which keeps that topic", h.GetName(), h.GetTopic())
		}
	}
	// The times that would go may be the only ones that can still be restored.
	if p.cfg.Before.UnixMilli() > 0 {
		if _, err := takeInventory(ctx, now); err != nil {
			return nil, fmt.Errorf("nothing was pruned, since what would stay is not whole: %w", err)
		}
	}
	s, err := planSweep(ctx, now)
	if err != nil {
		return nil, err
	}
	return s, p.checkLatest(ctx)
}

func (p *pruner) checkLatest(ctx context.Context) error {
	later, err := listRoots(ctx, p.objects, prunesPrefix, p.id)
	if err == nil && later.latest() != "" {
		err = failure(ErrTakenOver, "another prune has begun at %s, and takes over from this one", p.objects)
	}
	return err
}

// build writes the archive, unless this is a dry run, and makes the record and the result.
func (p *pruner) build(ctx context.Context, v view) error {
	v, firm, err := firmView(ctx, v)
	if err != nil {
		return err
	}
	c, err := openWhole(ctx, v)
	if err != nil {
		return err
	}
	p.record = proto.CloneOf(cmp.Or(v.prune, new(statepb.BackupPrune)))
	p.record.Id = p.id
	p.moveHorizons(v)
	if p.record.GetHorizonMs() > 0 && p.cfg.Before.UnixMilli() > 0 {
		c.cut(firm)
		c.reachMs = p.record.GetHorizonMs()
		if err := p.rewrite(ctx, c); err != nil {
			return err
		}
	}
	after := view{head: v.head, prune: p.record}
	p.result.OldestBefore, p.result.Oldest, p.result.Newest = timeOf(v.oldestMs()), timeOf(after.oldestMs()), timeOf(v.head.GetRestorableMs())
	p.result.Bytes, p.result.FreedBytes = after.bytes(), max(0, v.bytes()-after.bytes())
	return nil
}

// rewrite replaces the chain's entries with an archive, unless that would be the one that there is.
func (p *pruner) rewrite(ctx context.Context, c *chain) error {
	same := p.record.GetHorizonMs() == c.prune.GetHorizonMs() && maps.Equal(p.record.GetTopicHorizonsMs(), c.prune.GetTopicHorizonsMs())
	s, err := sift(ctx, c, p.record)
	if err != nil || (same && p.record.GetReplaced().GetEntries() == c.replaced()) {
		return err
	}
	p.result.Removed = s.removed
	p.result.CopiedBytes, err = writeArchive(ctx, c, s, p.cfg)
	return err
}

// moveHorizons moves none backwards, and none of a topic that is held.
func (p *pruner) moveHorizons(v view) {
	toMs := min(p.cfg.Before.UnixMilli(), v.head.GetRestorableMs())
	if toMs <= v.head.GetOldestMs() {
		toMs = 0 // no time of the range would go
	}
	horizons := map[string]int64{}
	for id, ms := range v.prune.GetTopicHorizonsMs() {
		horizons[id] = max(ms, toMs)
	}
	for _, h := range holdsInForce(v.head) {
		horizons[h.GetTopicId()] = horizonOf(v.prune, h.GetTopicId())
		if horizons[h.GetTopicId()] < toMs {
			p.result.Held = append(p.result.Held, h.GetTopic())
		}
	}
	slices.Sort(p.result.Held)
	p.result.Held = slices.Compact(p.result.Held)
	p.record.HorizonMs = max(v.prune.GetHorizonMs(), toMs)
	maps.DeleteFunc(horizons, func(_ string, ms int64) bool { return ms >= p.record.GetHorizonMs() })
	p.record.TopicHorizonsMs = horizons
}

// holdsInForce goes by the backup's time and not by this machine's, since a hold may have been extended after it.
func holdsInForce(head *statepb.BackupHead) []*pb.Hold {
	return slices.DeleteFunc(slices.Clone(head.GetCatalog().GetHolds()), func(h *pb.Hold) bool {
		return h.GetReleasedMs() != 0 || (h.GetUntilMs() != 0 && h.GetUntilMs() <= head.GetRestorableMs())
	})
}

// firmView returns a view, and how many of its entries every later run will take over: see takeOver.
func firmView(ctx context.Context, v view) (_ view, firm uint64, err error) {
	for range maxViews {
		var current bool
		if firm, current, err = firmEntries(ctx, v); err != nil || current {
			return v, firm, err
		}
		if v.head, err = readHead(ctx, v.objects); err != nil {
			return v, 0, err
		}
	}
	return v, 0, failure(client.ErrUnavailable, "one run after another takes over the backup at %s; try again later", v.objects)
}

// firmEntries has no answer if the view's head is no longer current.
func firmEntries(ctx context.Context, v view) (firm uint64, current bool, _ error) {
	later, err := listRoots(ctx, v.objects, runsPrefix, v.head.GetRun())
	if err != nil {
		return 0, false, err
	}
	firm = v.head.GetEntries()
	for _, run := range later.claimed {
		claim := new(statepb.BackupClaim)
		if err := readFrame(ctx, v.objects, runsPrefix+run+claimSuffix, claim); isGone(err) {
			return 0, false, nil
		} else if err != nil {
			return 0, false, err
		}
		firm = min(firm, claim.GetEntries())
		if claim.GetRun() != v.head.GetRun() {
			firm = 0
		}
	}
	// A listing is no snapshot. One that misses a claim, which has just been deleted, can miss the head that took its place.
	later, err = listRoots(ctx, v.objects, runsPrefix, v.head.GetRun())
	return firm, len(later.stored) == 0, err
}
