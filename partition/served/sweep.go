package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
)

// An object is deleted only once an entry has made it garbage for good. There are three such cases.
//
//   - Its topic has been deleted.
//   - It ends at the log start or before. No entry can name it any more.
//   - The manifest lacks it, and it is of an earlier term, or of this one with no upload under way. An entry
//     that names an object is written only in that object's term, and this leader has applied all of those.
//
// So a leader that has been replaced without knowing it is harmless: it leaves the objects of later terms alone.

const (
	// maxDeletes is how many objects a node deletes at once.
	maxDeletes    = 8
	deleteTimeout = 30 * time.Second
)

var errClaimLapsed = errors.New("the broker is no longer sure that its cluster is alone in the store")

func (s *Tiers) sweepAll(ctx context.Context) {
	// Each deleted topic is swept twice, in case an upload was on its way, and again once a day, in case one was very late.
	// These are the metadata's indexes at the last two rounds.
	var sweptTwice, sweptOnce uint64
	var againAt, untieredAt time.Time
	for wait.Sleep(ctx, sweepPaces*s.Pace) {
		if !s.claim.MayDelete() {
			s.sweeps.set(nil) // The claim has the cause, if there is one.
			continue
		}
		if !time.Now().Before(againAt) {
			sweptTwice, againAt = 0, time.Now().Add(scrubPaces*s.Pace)
		}
		var failure error
		if view := s.Metadata.View(); s.Host.Leading(metadata.GroupID) != nil {
			if failure = s.sweepTopics(ctx, view, sweptTwice); failure == nil {
				sweptTwice, sweptOnce = sweptOnce, view.Index()
			}
		}
		for p := range s.led() {
			failure = cmp.Or(failure, s.sweepPartition(ctx, p))
		}
		if failure == nil && !time.Now().Before(untieredAt) {
			if failure = s.sweepUntiered(ctx); failure == nil {
				untieredAt = time.Now().Add(scrubPaces * s.Pace)
			}
		}
		if failure != nil && ctx.Err() == nil {
			s.Host.Counters().StoreFailures.Add(1)
		}
		if s.sweeps.set(failure) && ctx.Err() == nil {
			s.Logger.Warn("cannot delete from the object store", "error", failure)
		}
	}
}

func (s *Tiers) sweepTopics(ctx context.Context, view *metadata.View, afterIndex uint64) error {
	for _, deletion := range view.Deletions() {
		if deletion.GetMetadataIndex() > afterIndex {
			folder := s.topicFolder(deletion.GetTopicId())
			err := s.deleteWhere(ctx, folder, func(tier.Name) (bool, error) { return true, nil })
			if err == nil {
				err = objectstore.DeleteUnfinished(ctx, s.Store, folder, func(string) bool { return true })
			}
			if err != nil {
				return fmt.Errorf("the deleted topic %q: %w", deletion.GetTopic(), err)
			}
		}
	}
	return nil
}

// sweepUntiered is for topics whose settings stopped saying that they were tiered before their last objects had
// been deleted. Nothing but the store remembers those, so it is asked once for each topic that is not tiered.
func (s *Tiers) sweepUntiered(ctx context.Context) error {
	for _, topic := range s.Metadata.View().Topics() {
		if saysTiered(topic) {
			continue
		}
		hasObjects := sync.OnceValues(func() (bool, error) {
			for _, err := range s.Store.List(ctx, s.topicFolder(topic.GetId()), "") {
				return err == nil, err
			}
			return false, nil
		})
		for number, p := range s.leading(topic) {
			found, err := hasObjects()
			if found {
				p.tiering.orphaned.Store(true)
				err = s.sweepPartition(ctx, ledPartition{p, topic, number})
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// errPastGarbage ends a listing early.
var errPastGarbage = errors.New("the rest is retained")

// sweepPartition lists the whole folder once in a term, once a day, and after a failed upload. Otherwise it lists only what has been trimmed.
func (s *Tiers) sweepPartition(ctx context.Context, p ledPartition) error {
	ctx, cancel := p.withinTerm(ctx)
	defer cancel()
	t, tiers := &p.tiering, p.leader.Applied().Tiers()
	whole := t.orphaned.Swap(false) || !time.Now().Before(t.listAt)
	if !whole && tiers.LogStart == t.sweptStart {
		return nil
	}
	// A listing also shows a missing object, long before the scrub would get to it. Only those stored before it count.
	seenTo, listedStart, listedEnd := tiers.LogStart, tiers.LogStart, tiers.RemoteEnd
	awaitUpload := func() {
		t.changing.Lock()
		defer t.changing.Unlock()
		tiers = p.leader.Applied().Tiers()
	}
	names := func(name tier.Name) (bool, error) {
		object, named, err := s.lookUp(ctx, tiers, name)
		if object != nil && object.GetFirstOffset() <= seenTo {
			seenTo = object.GetEndOffset()
		}
		return named, err
	}
	err := s.deleteWhere(ctx, s.folder(p), func(name tier.Name) (bool, error) {
		switch {
		case name.EndOffset <= tiers.LogStart:
			return true, nil
		case !whole:
			return false, errPastGarbage
		case name.Term > p.leader.Term():
			return false, nil
		}
		if named, err := names(name); named || err != nil {
			return false, err
		}
		awaitUpload()
		named, err := names(name)
		return !named, cmp.Or(err, p.leader.AfterRead(nil), ctx.Err())
	})
	if err == nil && whole && ctx.Err() == nil {
		// At worst this fails one upload of a leader that has replaced this one unnoticed, which then tries again.
		err = objectstore.DeleteUnfinishedIn(s.Store, s.folder(p), awaitUpload)
	}
	switch {
	case ctx.Err() != nil || p.leader.Ended():
		return nil
	case err != nil && !errors.Is(err, errPastGarbage):
		t.orphaned.CompareAndSwap(false, whole)
		return fmt.Errorf("%v: %w", p, err)
	case whole:
		t.listAt = time.Now().Add(scrubPaces * s.Pace)
		if seenTo < listedEnd {
			t.suspect.Store(seenTo + 1)
		}
	}
	t.sweptStart = listedStart // The listing may have passed what a trim has taken since.
	return nil
}

// lookUp reports whether a manifest has an object, or may have, and returns the extent of one with records. A page that has
// been written again stays until its records go: a reader may still be using it, and so may a replica that is all that is left.
func (s *Tiers) lookUp(ctx context.Context, tiers partition.Tiers, name tier.Name) (_ *statepb.Extent, named bool, _ error) {
	if name.Page {
		return nil, name.EndOffset <= tiers.RemoteEnd, nil
	}
	path, err := tier.Path(ctx, s.Reader.Get, tiers.Roots, name.EndOffset-1)
	switch {
	case errors.Is(err, tier.ErrDamaged):
		return nil, true, nil
	case err != nil || path == nil || path[len(path)-1].GetObject() != name.String():
		return nil, false, err
	}
	return path[len(path)-1], true, nil
}

// deleteWhere goes through a folder in the order of the end offsets, until garbage fails. It leaves what is not ours.
func (s *Tiers) deleteWhere(ctx context.Context, folder string, garbage func(tier.Name) (bool, error)) (err error) {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(maxDeletes)
	defer func() { err = cmp.Or(deletes.Wait(), err) }()
	for object, err := range s.Store.List(ctx, folder, "") {
		if err != nil {
			return err
		}
		name, ours := tier.ParseName(object)
		if !ours {
			continue
		}
		if unwanted, err := garbage(name); err != nil {
			return err
		} else if !unwanted {
			continue
		}
		if !s.claim.MayDelete() {
			return errClaimLapsed
		}
		deletes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
			defer cancel()
			return s.Store.Delete(ctx, object)
		})
	}
	return nil
}
