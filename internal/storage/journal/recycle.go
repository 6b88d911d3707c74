package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// Segments are synced a few at a time in the background, where a burst would hold up the commits, and
	// many at a time for a caller that waits, so that they share the file system's own commits.
	backgroundSyncs = 2
	urgentSyncs     = 32
	// A file that fills up grows to bytesPerLog for each log in it, which is what pays for that log's sync.
	bytesPerLog = 512 << 10
	// A file grows only by this fraction of the spare disk.
	spareFraction = 16
	retryPause    = time.Second
)

var errNoRoom = errors.New("the disk has no room for a journal")

// Run calls Recycle whenever it has work, until ctx ends.
func (j *Journal) Run(ctx context.Context, require func() error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-j.due:
		}
		if err := j.Recycle(require); err != nil {
			if !errors.Is(err, errNoRoom) {
				j.report(err)
			}
			wait.Sleep(ctx, retryPause)
		}
	}
}

// Recycle makes the retired files ready for commits. If the journal is not in use it makes the files,
// and then calls require, which must see to it durably that Config.Required is set from then on.
func (j *Journal) Recycle(require func() error) error {
	j.recycling.Lock()
	defer j.recycling.Unlock()
	var err error
	for _, h := range j.halves {
		err = errors.Join(err, j.recycle(h))
	}
	j.mu.Lock()
	inUse := j.inUse
	j.mu.Unlock()
	if err != nil || inUse {
		return err
	}
	if err := require(); err != nil {
		return fmt.Errorf("start the journal: %w", err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inUse = true
	return nil
}

func (j *Journal) recycle(h *half) error {
	j.mu.Lock()
	state, needsDraining := h.state, len(h.held) > 0 || h.unsure
	wantBytes := int64(initialFileBytes)
	if h.filled {
		wantBytes = max(wantBytes, int64(len(h.held))*bytesPerLog)
	}
	wantBytes = min(wantBytes, j.config.MaxFileBytes)
	j.mu.Unlock()
	if state != retired {
		return nil
	}
	if !needsDraining && h.file.header.sectors == 0 && !j.hasRoomFor(wantBytes) {
		return errNoRoom
	}
	if err := j.drain(h, backgroundSyncs, nil); err != nil {
		return err
	}
	sectors := int(wantBytes/blockBytes) * blockSectors
	if more := sectors - h.file.header.sectors; more > 0 && j.hasRoomFor(int64(more)*sectorBytes) {
		if err := h.file.grow(sectors); err != nil {
			return fmt.Errorf("grow the journal: %w", err)
		}
	}
	j.offer(h)
	return nil
}

func (j *Journal) hasRoomFor(bytes int64) bool {
	return j.config.SpareBytes == nil || bytes <= j.config.SpareBytes()/spareFraction
}

// offer lets a half take commits, if it has just been drained and has room. Otherwise it stays for Recycle.
func (j *Journal) offer(h *half) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if h.failure == nil && h.file.header.sectors > 0 {
		h.state = empty
	} else if j.inUse {
		wait.Notify(j.due)
	}
}

// Evict returns once the journal has no record of a log, which must commit none meanwhile.
// That takes a sync of all the segments that share a file with it.
func (j *Journal) Evict(name string) error {
	return j.drainUntilNone(func(h *half) bool { return h.unsure || h.held[name] != nil })
}

// Restore returns once a log that is not open has all its records, and may be opened.
//
// A log that was open before is evicted. If it failed, it may have cut off a record whose commit failed too.
func (j *Journal) Restore(name string) error {
	return j.drainUntilNone(func(h *half) bool {
		held := h.held[name]
		return h.unsure || held != nil && (!held.settled || held.source != nil)
	})
}

// drainUntilNone is drainWhere, but a failure counts only if some half still matches. It may be another log's.
func (j *Journal) drainUntilNone(match func(*half) bool) error {
	err := j.drainWhere(match)
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.ContainsFunc(j.halves[:], match) {
		return nil
	}
	return err
}

// drainWhere retires and drains the halves that match, which it calls under mu.
func (j *Journal) drainWhere(match func(*half) bool) (err error) {
	for _, h := range j.halves {
		j.mu.Lock()
		matches, attempts := match(h), h.attempts
		j.mu.Unlock()
		if matches {
			err = errors.Join(err, j.drainIf(h, match, attempts))
		}
	}
	return err
}

func (j *Journal) drainIf(h *half, match func(*half) bool, attempts int) error {
	j.recycling.Lock()
	defer j.recycling.Unlock()
	j.mu.Lock()
	// Callers that have queued behind a failure share it.
	matches, failure := match(h), h.failure
	if h.attempts == attempts {
		failure = nil
	}
	if matches && failure == nil {
		j.retireLocked(h)
	}
	j.mu.Unlock()
	if !matches {
		return nil
	}
	if failure != nil {
		return failure
	}
	defer j.offer(h)
	return j.drain(h, urgentSyncs, nil)
}

// drain settles what a retired half holds, and empties its file. It reads the file if it has to, unless given its contents.
func (j *Journal) drain(h *half, parallel int, contents *Contents) error {
	j.mu.Lock()
	last := h.last
	j.mu.Unlock()
	if last != nil {
		<-last.done
	}
	// No commit can change held or spoilt now.
	err := j.settle(h, parallel, contents)
	if err == nil {
		err = h.file.reset(h.spoilt)
	} else {
		err = errors.Join(err, j.voidSettled(h))
	}
	if err != nil {
		err = fmt.Errorf("empty the journal: %w", err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	h.attempts++
	h.failure = err
	if err == nil {
		clear(h.held)
		h.last, h.unsure, h.filled, h.spoilt = nil, false, false, false
	}
	return err
}

// settle makes a half's records durable in their segments: by a sync if the log is sound, and otherwise from the file.
// After a failed sync of a segment the page cache may have dropped what the file has.
func (j *Journal) settle(h *half, parallel int, contents *Contents) error {
	read := sync.OnceValues(func() (Contents, error) {
		if contents != nil {
			return *contents, nil
		}
		return readContents(j.config.FS, h.file.path, true)
	})
	var syncs errgroup.Group
	syncs.SetLimit(parallel)
	for name, held := range h.held {
		if held.settled {
			continue
		}
		syncs.Go(func() (err error) {
			if held.source == nil || held.source.SyncSegment() != nil {
				var found Contents
				if found, err = read(); err == nil {
					err = j.logs.Redo(name, found.Records[name], found.Incomplete)
				}
			}
			j.mu.Lock()
			defer j.mu.Unlock()
			held.settled = err == nil
			return err
		})
	}
	return syncs.Wait()
}
