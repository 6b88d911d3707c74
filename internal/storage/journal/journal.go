// Package journal lets the small writes of all of a node's logs share one sync.
//
// A log writes its entries to its segment file, as always. To make a few of them durable it does not sync
// that file, which costs a flush of the disk and a commit of the file system's own journal for each log.
// It commits a copy of the bytes here, and all who do so at one time share one write to space that was
// allocated in advance. After a crash the copies are written to the segments again.
//
// There are two files. One takes commits. When it is full the other takes over, while the segments that
// the first one covers are synced, after which it is emptied by raising its epoch.
//
// The invariants:
//
//  1. A record leaves the journal only once its bytes are durable in their segment, or their loss is.
//  2. A segment never has other bytes than a record says. A log calls Evict before it cuts its file.
//  3. No log is opened while its segments may lack a record: it calls Restore first.
//
// The obvious way to truncate is to journal that too. But then one damaged sector can revive entries that
// were cut off, on top of those that replaced them. With the second invariant any subset of the records
// can be replayed, in any order and any number of times, so damage can only leave bytes out.
//
// A log whose segment can be neither synced nor redone keeps its file from being emptied. The other logs'
// records in that file are then voided where they lie, so that it holds up none of them.
//
// The journal is never the only way. If it is full, failing or not yet made, Commit says so at once, and
// the log syncs its own file. docs/storage.md describes what damage to it costs.
package journal

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// MaxRecordBytes bounds the Bytes of a record. A larger write is cheaper to sync where it is than to make twice.
	MaxRecordBytes = 64 << 10

	initialFileBytes    = 256 << 10
	defaultMaxFileBytes = 64 << 20
	// The files are made once startAfter commits have been declined, so a node that writes next to nothing has none.
	startAfter      = 256
	maxWriteSectors = (1 << 20) / sectorBytes
)

// Config describes a journal.
type Config struct {
	FS vfs.FS
	// Dir is the journal's own directory.
	Dir string
	// Required says that the journal has been in use, so that a missing file is a loss.
	Required bool
	// MaxFileBytes bounds each of the two files. It defaults to 64 MiB.
	MaxFileBytes int64
	// SpareBytes, if set, returns how much of the disk is free for the journal to take a small part of.
	SpareBytes func() int64
	// OnSync, if set, is called after each write of commits, with the time at which it began.
	OnSync func(began time.Time)
	// OnError, if set, is told of the failures that no caller sees.
	OnError func(error)
}

// Logs is the node's logs, open or not.
type Logs interface {
	// Names lists them.
	Names() ([]string, error)
	// Redo durably writes records to a log that nobody is writing. If they are incomplete, or
	// some are damaged, it sees to it that opening the log reports what may be lost.
	Redo(name string, records []Record, incomplete bool) error
}

// A Source is an open log that has committed records.
type Source interface {
	// SyncSegment returns nil once all that the log has committed is durable in its own files.
	// After an error the log never writes again.
	SyncSegment() error
}

// Journal is safe for concurrent use.
type Journal struct {
	config Config
	logs   Logs
	halves [fileCount]*half
	// due has a value when Recycle has work to do.
	due chan struct{}
	// recycling is held to work on a retired half.
	recycling wait.Lock

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// inUse says that the journal is required: only then may anything depend on it.
	inUse bool
	// refused counts the commits that came before that.
	refused int
	// active takes the commits. It is nil if no half can.
	active *half
	// open is the batch that commits may still join.
	open *batch
}

// half is one of the two files, with what it holds. It goes from empty to active to retired, and round again.
// Its file is used by its batches in turn while it is active, and then by whoever holds recycling.
type half struct {
	file file

	// The journal's mu guards the rest.
	state halfState
	// last is its newest batch, or nil.
	last *batch
	// held has the logs that it may have records of.
	held map[string]*holding
	// unsure says that its header may be only in the page cache, over one on the disk that has records of any log.
	unsure bool
	// filled says that it was retired for lack of room, and spoilt that some sectors may not be intact.
	filled, spoilt bool
	// attempts counts the tries to empty it, and failure is the result of the last.
	attempts int
	failure  error
}

type halfState uint8

const (
	retired halfState = iota
	empty
	active
)

// holding is a half's claim on one log.
type holding struct {
	// source is nil if the records are from before the journal was opened.
	source Source
	// settled says that the log no longer needs the records. The journal's recycling guards writes to it, as well as mu.
	settled bool
}

// Open redoes what the journal holds, and empties it. It fails only if it cannot tell which logs have
// records. What it cannot redo or empty is tried again by Recycle, and by Restore for the logs concerned.
func Open(config Config, logs Logs) (*Journal, error) {
	if config.MaxFileBytes <= 0 {
		config.MaxFileBytes = defaultMaxFileBytes
	}
	j := &Journal{config: config, logs: logs, inUse: config.Required, due: make(chan struct{}, 1)}
	for i := range j.halves {
		j.halves[i] = &half{file: file{fs: config.FS, path: pathOf(config.Dir, i)}, held: map[string]*holding{}}
	}
	for _, h := range j.halves {
		if err := j.replay(h); err != nil {
			return nil, errors.Join(fmt.Errorf("read the journal %q: %w", h.file.path, err), j.closeFiles())
		}
	}
	return j, nil
}

func (j *Journal) replay(h *half) error {
	contents, err := readContents(j.config.FS, h.file.path, j.config.Required)
	if err != nil || !j.config.Required && len(contents.Records) == 0 {
		return err
	}
	// Records prove their header durable, since they are written only after it.
	h.file.header, h.spoilt, h.unsure = contents.header, contents.Damaged, len(contents.Records) == 0
	for name := range contents.Records {
		h.held[name] = &holding{}
	}
	if contents.Incomplete {
		names, err := j.logs.Names()
		if err != nil {
			return err
		}
		for _, name := range names {
			h.held[name] = &holding{}
		}
		j.report(fmt.Errorf("%q is missing or badly damaged, so any log may have lost its last entries", h.file.path))
	} else if contents.Damaged {
		j.report(fmt.Errorf("%q has damaged sectors", h.file.path))
	}
	j.report(j.drain(h, urgentSyncs, &contents))
	j.offer(h)
	return nil
}

func (j *Journal) report(err error) {
	if err != nil && j.config.OnError != nil {
		j.config.OnError(err)
	}
}

// Close leaves the journal empty, if it can. No other call may be running.
func (j *Journal) Close() error {
	return errors.Join(j.drainWhere(func(h *half) bool { return len(h.held) > 0 }), j.closeFiles())
}

func (j *Journal) closeFiles() (err error) {
	for _, h := range j.halves {
		err = errors.Join(err, h.file.close())
	}
	return err
}
