package served

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
)

const (
	// maxUploads is how many objects a node stores at once. One partition may take them all.
	maxUploads = 4
	// maxDropObjects bounds the requests before one DropLocal, so that other partitions get their turn.
	maxDropObjects = 64
	// A partition whose work has failed is tried again after this long, doubling up to maxUploadPause.
	firstUploadPause = time.Second
	maxUploadPause   = 10 * time.Second
	// For the time of busyRounds after it had work, a node looks for more busySpeedup times as often.
	// The disks must hold all that is written between two looks.
	busyRounds, busySpeedup = 2, 10
)

// tierWork is what is due for a partition.
type tierWork struct {
	// objects is how many to store, and none goes past uploadTo.
	objects  int
	uploadTo int64
	partial  bool
	// dropBefore is where local retention would have the local start, if that takes at least an object.
	dropBefore int64
	// forgetFrom is the first offset of the objects to give up, or -1.
	forgetFrom int64
}

func (w tierWork) due() bool { return w.objects > 0 || w.dropBefore > 0 || w.forgetFrom >= 0 }

func objectBytes(p ledPartition) int64 { return min(p.topic.Settings.SegmentBytes, tier.ObjectBytes) }

// uploadAll gives the partitions that have work a turn each, and starts again as soon as one has made progress.
func (s *Tiers) uploadAll(ctx context.Context) {
	var busyAt time.Time
	pause := func() time.Duration {
		idle := min(roundPause(s.Metadata.View()), s.Pace)
		if time.Since(busyAt) < busyRounds*idle {
			return idle / busySpeedup
		}
		return idle
	}
	for wait.For(ctx, s.progress, pause()) {
		for p := range s.led() {
			if p.tiering.changing.TryLock() {
				if s.beginWork(ctx, p) {
					busyAt = time.Now()
				} else {
					p.tiering.changing.Unlock()
				}
			}
		}
		// An idle node gives its buffers back.
		if time.Since(busyAt) > s.Pace && len(s.writers) == maxUploads {
			for range maxUploads {
				<-s.writers
				s.writers <- new(tier.Writer)
			}
		}
	}
}

// beginWork reports whether it has handed the partition's lock to a task.
func (s *Tiers) beginWork(ctx context.Context, p ledPartition) bool {
	t := &p.tiering
	if time.Now().Before(t.retryAt) {
		return false
	}
	work, err := s.plan(ctx, p)
	t.noteDue(work.objects > 0)
	if err != nil || !work.due() {
		s.endWork(ctx, p, err)
		return false
	}
	if s.claim.Failure() != nil {
		return false
	}
	var writers []*tier.Writer
	select {
	case w := <-s.writers:
		writers = append(writers, w)
	case <-ctx.Done():
		return false
	}
	for len(writers) < work.objects && len(s.writers) > 0 { // Only this goroutine takes them.
		writers = append(writers, <-s.writers)
	}
	s.Tasks.Go(func(ctx context.Context) {
		ctx, cancel := p.withinTerm(ctx)
		defer cancel()
		err := s.work(ctx, p, work, writers)
		s.endWork(ctx, p, err)
		t.changing.Unlock()
		for _, w := range writers {
			s.writers <- w
		}
		wait.Notify(s.progress)
	})
	return true
}

// errNoProgress has a partition wait as after a failure, without being one.
var errNoProgress = errors.New("nothing could be done yet")

func (s *Tiers) endWork(ctx context.Context, p ledPartition, err error) {
	t := &p.tiering
	if err == nil {
		t.backoff = wait.Backoff{First: min(firstUploadPause, s.Pace), Max: min(maxUploadPause, s.Pace)}
	} else {
		t.retryAt = time.Now().Add(cmp.Or(t.backoff.Next(), firstUploadPause))
	}
	if errors.Is(err, errNoProgress) || ctx.Err() != nil || errcode.CodeOf(err) == errcode.NotLeader {
		err = nil
	}
	if err != nil {
		s.Host.Counters().StoreFailures.Add(1)
	}
	if t.failure.set(err) {
		s.Logger.Warn("cannot move records to the object store", "topic", p.topic.GetName(), "partition", p.number, "error", err)
	}
}

func (t *tiering) noteDue(due bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !due {
		t.dueSince = time.Time{}
	} else if t.dueSince.IsZero() {
		t.dueSince = time.Now()
	}
}

func (t *tiering) dueFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dueSince.IsZero() {
		return 0
	}
	return time.Since(t.dueSince)
}

// plan sends no request to the store.
func (s *Tiers) plan(ctx context.Context, p ledPartition) (tierWork, error) {
	state, settings, nowMs := p.leader.Applied(), p.topic.Settings.Tiers, p.leader.Now().UnixMilli()
	tiers, work := state.Tiers(), tierWork{uploadTo: math.MaxInt64, forgetFrom: -1}
	if !settings.Enabled {
		// Retention takes what is only in the store first.
		if len(tiers.Roots) > 0 && tiers.LocalStart == tiers.LogStart {
			work.forgetFrom = tiers.LogStart
		}
		return work, nil
	}
	for _, d := range p.damage() {
		if d.from >= tiers.LocalStart && (work.forgetFrom < 0 || d.from < work.forgetFrom) {
			work.forgetFrom = d.from
		}
	}
	expired, err := state.ExpiredLocally(ctx, p.leader.History(), partition.Policy{MaxAgeMs: settings.LocalMs, MaxBytes: settings.LocalBytes}, nowMs)
	if err != nil {
		return work, err
	}
	if min(expired, tiers.RemoteEnd) >= max(p.tiering.nextDrop, tiers.LocalStart+1) {
		work.dropBefore = expired
	}
	if !p.topic.Settings.Uploads() {
		return work, nil
	}
	backlog, err := state.Backlog(ctx, p.leader.History())
	if err != nil || backlog.Bytes == 0 {
		return work, err
	}
	// The bytes behind an open transaction cannot be stored yet, and must not make an object seem full.
	stable, full := backlog.Bytes, objectBytes(p)
	offsets := state.Offsets()
	if offsets.LastStable < offsets.HighWatermark {
		open, err := state.TailFrom(ctx, p.leader.History(), offsets.LastStable)
		if err != nil {
			return work, err
		}
		stable -= open.Bytes
	}
	wanted := expired > backlog.Offset
	switch {
	case stable >= full && (wanted || settings.CopyLagMs >= 0 && nowMs-backlog.SinceMs >= settings.CopyLagMs || settings.CopyLagBytes >= 0 && stable-full >= settings.CopyLagBytes):
		work.objects = int(min(stable/full, maxUploads))
	case wanted && !time.Now().Before(p.tiering.partialAt):
		// Local records go an object at a time. If most have expired, they should not wait for the rest.
		// Otherwise the object takes all there is, or a slow partition would make a tiny one each time.
		work.objects, work.partial = 1, true
		if expired-backlog.Offset >= offsets.LastStable-expired {
			work.uploadTo = expired
		}
	}
	return work, nil
}

func (s *Tiers) work(ctx context.Context, p ledPartition, work tierWork, writers []*tier.Writer) error {
	if work.forgetFrom >= 0 {
		return s.forget(ctx, p, work.forgetFrom)
	}
	var uploadErr, dropErr error
	if work.objects > 0 {
		if uploadErr = s.upload(ctx, p, work, writers); uploadErr != nil {
			p.tiering.orphaned.Store(true)
		}
	}
	// A store that is full can still be read, so what it has need not stay on the disk.
	if work.dropBefore > 0 {
		dropErr = s.dropLocal(ctx, p, work.dropBefore)
	}
	return cmp.Or(uploadErr, dropErr)
}

// change has no deadline but the term's end. So while the term lasts, no command is on its way once changing is free.
func (p ledPartition) change(ctx context.Context, command *statepb.PartitionCommand) error {
	_, err := p.commit(ctx, command, nil)
	if err != nil {
		return errNoProgress // A trim has come between, or the term is ending.
	}
	return nil
}

// upload stores an object with each writer at once, and names them in order.
func (s *Tiers) upload(ctx context.Context, p ledPartition, work tierWork, writers []*tier.Writer) error {
	if err := s.anchor(ctx); err != nil {
		return err
	}
	to := tier.Destination{Store: s.Store, Folder: s.folder(p), Term: p.leader.Term()}
	adds, errs := make([]*statepb.AddObject, len(writers)), make([]error, len(writers))
	var puts sync.WaitGroup
	from := int64(0)
	for i, w := range writers {
		w.FullBytes = int(objectBytes(p))
		if adds[i], errs[i] = p.leader.Applied().Pack(ctx, p.leader.History(), w, from, work.uploadTo); errs[i] == nil && w.Empty() {
			if i > 0 { // Large batches have made the earlier objects take all there is.
				adds = adds[:i]
				break
			}
			errs[i] = errNoProgress
		}
		if errs[i] != nil {
			break
		}
		from = w.EndOffset()
		add := adds[i]
		puts.Go(func() { add.Index, errs[i] = w.Store(ctx, to) })
	}
	puts.Wait()
	if errs[0] == nil {
		errs[0] = s.claim.Confirm(ctx)
	}
	for i, add := range adds {
		if errs[i] != nil {
			return errs[i]
		}
		if err := p.change(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_AddObject{AddObject: add}}); err != nil {
			return err
		}
		s.Host.Counters().StoredBytes.Add(uint64(add.GetIndex().GetPosition()) + uint64(add.GetIndex().GetLength()))
	}
	if work.partial {
		p.tiering.partialAt = time.Now().Add(partialPaces * s.Pace)
	}
	return s.page(ctx, p, to, writers[0])
}

// page shortens the roots of the manifest as far as they need it.
func (s *Tiers) page(ctx context.Context, p ledPartition, to tier.Destination, w *tier.Writer) error {
	for {
		tiers := p.leader.Applied().Tiers()
		extents, err := s.Reader.NextPage(ctx, tiers.Roots, tiers.LogStart)
		if extents == nil {
			return err
		}
		page, err := w.StorePage(ctx, to, extents)
		if err == nil {
			err = s.claim.Confirm(ctx)
		}
		if err == nil {
			err = p.change(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_AddPage{AddPage: &statepb.AddPage{Page: page}}})
		}
		if err != nil {
			return err
		}
	}
}

// dropLocal raises the local start by whole objects, each of which the store has just shown that it still has.
// They were read back when they were stored, but that may have been days ago.
func (s *Tiers) dropLocal(ctx context.Context, p ledPartition, before int64) (err error) {
	tiers, damage := p.leader.Applied().Tiers(), p.damage()
	var objects []*statepb.Extent
	for start := tiers.LocalStart; err == nil && len(objects) < maxDropObjects && start < min(before, tiers.RemoteEnd); {
		var path []*statepb.Extent
		path, err = tier.Path(ctx, s.fetch, tiers.Roots, start)
		object := path[len(path)-1]
		if err == nil && object.GetEndOffset() > before {
			p.tiering.nextDrop = object.GetEndOffset()
			break
		}
		if i := slices.IndexFunc(damage, func(d damagedRange) bool { return d.overlaps(object) }); err == nil && i >= 0 {
			err = damage[i].err
		} else if err == nil {
			_, err = s.fetch(ctx, object)
		}
		if errors.Is(err, tier.ErrDamaged) {
			s.noteDamage(ctx, p, object, err)
		} else if err == nil {
			objects, start = append(objects, object), object.GetEndOffset()
		}
	}
	if objects == nil {
		return err
	}
	return cmp.Or(p.change(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_DropLocal{DropLocal: &statepb.DropLocal{Objects: tier.Span(objects...)}}}), err)
}

// forget gives up the objects from an offset on. The replicas have their records.
func (s *Tiers) forget(ctx context.Context, p ledPartition, from int64) (err error) {
	tiers, forget := p.leader.Applied().Tiers(), &statepb.ForgetObjects{FromOffset: from}
	if from > tiers.LogStart {
		if forget.Kept, err = tier.Split(ctx, s.fetch, tiers.Roots, from); err != nil {
			return err
		}
	}
	if err := p.change(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_ForgetObjects{ForgetObjects: forget}}); err != nil {
		return err
	}
	p.tiering.nextDrop = 0
	p.clearDamage(from, math.MaxInt64)
	p.tiering.orphaned.Store(true)
	return nil
}
