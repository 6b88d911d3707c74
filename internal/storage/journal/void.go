package journal

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// VoidSalt is the salt that no log may have.
const VoidSalt = 0

var errNotIntact = errors.New("the file is damaged")

// voidSettled ends the claims of a retired half on the logs that are settled, when others are not.
func (j *Journal) voidSettled(h *half) error {
	settled := map[string]bool{}
	for name, held := range h.held {
		if held.settled {
			settled[name] = true
		}
	}
	if len(settled) == 0 {
		return nil
	}
	contents, err := readContents(j.config.FS, h.file.path, true)
	// A table that cannot be read now, and so cannot be changed, may be readable at the next start.
	if err == nil && !contents.intact() {
		err = errNotIntact
	}
	if err == nil {
		err = h.file.void(contents.writes, settled)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		h.spoilt = true
		return fmt.Errorf("void the other logs' records: %w", err)
	}
	maps.DeleteFunc(h.held, func(name string, _ *holding) bool { return settled[name] })
	return nil
}

func (c *Contents) intact() bool {
	return !c.Damaged && !c.Incomplete && !slices.ContainsFunc(c.writes, func(w storedWrite) bool {
		return slices.ContainsFunc(w.records, func(r Record) bool { return r.Data == nil })
	})
}

// void durably gives VoidSalt to the records of some logs. The writes must be intact.
//
// No other byte of a payload changes, so whichever sectors a crash keeps, each record is true or void.
// The names stay, so that the next process does it again: what that reads may be only in the page cache.
func (f *file) void(writes []storedWrite, logs map[string]bool) error {
	if f.handle == nil {
		if err := f.open(); err != nil {
			return err
		}
	}
	for _, w := range writes {
		changed := false
		for i, r := range w.records {
			if logs[r.Log] {
				w.records[i].Salt, changed = VoidSalt, true
			}
		}
		if !changed {
			continue
		}
		b := f.sectors(w.count)
		encodeWrite(b, w.label, w.records)
		if err := f.put(b, w.first); err != nil {
			return err
		}
	}
	return f.handle.Sync()
}
