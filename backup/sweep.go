package backup

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

const maxDeletes = 16

// sweep deletes what a prune has replaced, and what stopped runs and prunes have left. It
// deletes only what no later run or prune can come to need, so it may take as long as it likes.
type sweep struct {
	view
	// archived is the data that the archive needs.
	archived map[string]bool
}

// planSweep reads the archive back, and checks that the chain continues it.
func planSweep(ctx context.Context, v view) (*sweep, error) {
	c, err := openWhole(ctx, v)
	if err != nil {
		return nil, err
	}
	var found problems
	archived, err := c.archivedData(ctx, &found)
	return &sweep{v, archived}, cmp.Or(err, found.err(v.objects))
}

// run takes the claims of prunes last, since they tell the next prune that there is something left.
func (s *sweep) run(ctx context.Context) error {
	for _, part := range []struct{ prefix, latest string }{{logPrefix, s.head.GetRun()}, {archivePrefix, s.prune.GetId()}} {
		if err := deleteEach(ctx, s.objects, part.prefix, s.isReplaced); err != nil {
			return err
		}
		if err := objectstore.DeleteUnfinished(ctx, s.objects, part.prefix, func(owner string) bool {
			return owner < part.latest && rootName.MatchString(runsPrefix+owner)
		}); err != nil {
			return err
		}
	}
	firstKept, err := s.firstKeptHead(ctx)
	if err != nil {
		return err
	}
	if err := deleteEach(ctx, s.objects, runsPrefix, func(name string) bool {
		match := rootName.FindStringSubmatch(name)
		return match != nil && (match[1] < firstKept || (match[2] == claimSuffix && match[1] <= s.head.GetRun()))
	}); err != nil {
		return err
	}
	return deleteEach(ctx, s.objects, prunesPrefix, func(name string) bool {
		match := rootName.FindStringSubmatch(name)
		return match != nil && (match[1] < s.prune.GetId() || (match[1] == s.prune.GetId() && strings.HasSuffix(name, claimSuffix)))
	})
}

func (s *sweep) isReplaced(name string) bool {
	at, isData, ok := slotOf(name)
	switch {
	case !ok || s.archived[name]:
		return false
	case at.prefix == logPrefix:
		return at.number < s.replaced()
	case at.owner == s.prune.GetArchive() && !isData:
		return false
	}
	return at.owner <= s.prune.GetId()
}

// firstKeptHead returns the first run that reached the horizon. Earlier heads serve no restore.
func (s *sweep) firstKeptHead(ctx context.Context) (string, error) {
	runs, err := listRoots(ctx, s.objects, runsPrefix, "")
	if err != nil {
		return "", err
	}
	for _, run := range runs.stored {
		if run >= s.head.GetRun() {
			break
		}
		head, err := readHeadOf(ctx, s.objects, run)
		if err != nil && !errors.Is(err, ErrDamaged) {
			return "", err
		}
		if err == nil && head.GetRestorableMs() >= s.prune.GetHorizonMs() {
			return run, nil
		}
	}
	return s.head.GetRun(), nil
}

// deleteEach deletes the objects under a prefix that doomed chooses.
func deleteEach(ctx context.Context, objects objectstore.Store, prefix string, doomed func(name string) bool) error {
	deletes, deleting := errgroup.WithContext(ctx)
	deletes.SetLimit(maxDeletes)
	err := eachName(deleting, objects, prefix, "", func(name string) bool {
		if doomed(name) {
			deletes.Go(func() error {
				return retry(deleting, runTimeout, nil, func() error { return objects.Delete(deleting, name) })
			})
		}
		return deleting.Err() == nil
	})
	return cmp.Or(deletes.Wait(), err, ctx.Err())
}
