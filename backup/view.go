package backup

import (
	"context"
	"errors"
	"slices"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

// maxViews bounds how often a reader begins again because a prune has overtaken it.
const maxViews = 5

// view is a backup at one moment.
type view struct {
	objects objectstore.Store
	head    *statepb.BackupHead
	// prune is the latest, or nil.
	prune *statepb.BackupPrune
}

// replaced is how many of the chain's first entries the archive stands for.
func (v view) replaced() uint64 { return v.prune.GetReplaced().GetEntries() }

func (v view) oldestMs() int64 { return max(v.head.GetOldestMs(), v.prune.GetHorizonMs()) }

func (v view) bytes() int64 {
	return v.head.GetBytes() - v.prune.GetReplacedBytes() + v.prune.GetArchiveBytes()
}

func (v view) checkComplete() error {
	if v.head.GetRestorableMs() == 0 {
		return failure(ErrNoBackup, "the backup at %s is incomplete: its first run did not finish; run it again", v.objects)
	}
	return nil
}

// horizonOf returns the earliest time that a prune has kept of a topic.
func horizonOf(prune *statepb.BackupPrune, topicID string) int64 {
	if ms, kept := prune.GetTopicHorizonsMs()[topicID]; kept {
		return ms
	}
	return prune.GetHorizonMs()
}

// withView passes the backup to use. Readers take no lock, so a prune may delete what use was about to read. It stores its
// record first, though. So damage is believed only if the record is still the same, and otherwise use is called again.
func withView[T any](ctx context.Context, objects objectstore.Store, use func(view) (T, error)) (result T, _ error) {
	prunes, err := listRoots(ctx, objects, prunesPrefix, "")
	if err != nil {
		return result, err
	}
	for range maxViews {
		var found T
		v, err := readView(ctx, objects, last(prunes.stored))
		if err == nil {
			found, err = use(v)
		}
		if !errors.Is(err, ErrDamaged) {
			return found, err
		}
		now, listErr := listRoots(ctx, objects, prunesPrefix, "")
		if listErr != nil {
			return result, listErr
		}
		if last(now.stored) == last(prunes.stored) {
			return found, err
		}
		prunes = now
	}
	return result, failure(client.ErrUnavailable, "the backup at %s is pruned faster than it can be read; prune it less often", objects)
}

// readView reads the head after the prune, so that the head has all the entries that the prune replaced.
func readView(ctx context.Context, objects objectstore.Store, prune string) (v view, err error) {
	v.objects = objects
	if prune == "" {
		err = checkNeverPruned(ctx, objects)
	} else {
		v.prune = new(statepb.BackupPrune)
		err = readFrame(ctx, objects, prunesPrefix+prune, v.prune)
	}
	if err == nil && v.prune.GetId() != prune {
		err = errDamaged(objects, prunesPrefix+prune, "is the record of another prune")
	}
	if err == nil {
		v.head, err = readHead(ctx, objects)
	}
	return v, err
}

// checkNeverPruned names a lost record as the fault, rather than all the entries that it replaced.
// An archive that has no record yet has its claim, which is stored before it.
func checkNeverPruned(ctx context.Context, objects objectstore.Store) error {
	var owner string
	err := eachName(ctx, objects, archivePrefix, "", func(name string) bool {
		s, _, ok := slotOf(name)
		owner = s.owner
		return !ok
	})
	if err != nil || owner == "" {
		return err
	}
	prunes, err := listRoots(ctx, objects, prunesPrefix, "")
	if err != nil || slices.Contains(prunes.claimed, owner) {
		return err
	}
	return errDamaged(objects, prunesPrefix+owner, isMissing+", and so is any later record of a prune")
}
