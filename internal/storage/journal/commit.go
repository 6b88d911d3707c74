package journal

import (
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// batch is the records that share one write. Whoever began it makes that write, so a lone commit wakes nobody.
type batch struct {
	half *half
	// first is the sector that it starts at.
	first int
	// These change only while it is the journal's open batch.
	records               []Record
	tableBytes, dataBytes int

	// durable is set before done is closed.
	durable bool
	done    chan struct{}
}

func (b *batch) sectors() int { return sectorsFor(b.tableBytes, b.dataBytes) }

// add reports whether the record fits.
func (b *batch) add(r Record) bool {
	tableBytes, dataBytes := b.tableBytes+r.entryBytes(), b.dataBytes+int(r.Bytes)
	if sectorsFor(tableBytes, dataBytes) > min(maxWriteSectors, b.half.file.header.end()-b.first) {
		return false
	}
	b.records, b.tableBytes, b.dataBytes = append(b.records, r), tableBytes, dataBytes
	return true
}

// Commit makes a record durable, and reports whether it could. If not, the caller has to sync its segment.
// The record's bytes must be in the segment file already, and all before them durable.
func (j *Journal) Commit(r Record, source Source) bool {
	j.mu.Lock()
	b, previous := j.open, (*batch)(nil)
	joined := b != nil && b.add(r)
	if !joined {
		b, previous = j.beginLocked(r)
	}
	if b == nil {
		j.mu.Unlock()
		return false
	}
	if held := b.half.held[r.Log]; held == nil || held.source != source {
		b.half.held[r.Log] = &holding{source: source}
	}
	j.mu.Unlock()

	if joined {
		<-b.done
	} else {
		j.write(b, previous)
	}
	return b.durable
}

// beginLocked opens a batch for a record, and returns it with the one that it follows. It returns nil if there is no room.
func (j *Journal) beginLocked(r Record) (b, previous *batch) {
	j.open = nil
	for j.activateLocked() {
		h := j.active
		b, previous = &batch{half: h, first: headerSectors}, h.last
		if previous != nil {
			b.first = previous.first + previous.sectors()
		}
		if b.add(r) {
			b.done = make(chan struct{})
			h.last, j.open = b, b
			return b, previous
		}
		h.filled = true
		j.retireLocked(h)
	}
	if !j.inUse {
		j.refused++
	}
	if j.inUse || j.refused >= startAfter {
		wait.Notify(j.due)
	}
	return nil, nil
}

// activateLocked reports whether some half takes commits.
func (j *Journal) activateLocked() bool {
	for _, h := range j.halves {
		if j.inUse && j.active == nil && h.state == empty {
			j.active, h.state = h, active
		}
	}
	return j.active != nil
}

// retireLocked ends a half's commits. Those in flight still finish.
func (j *Journal) retireLocked(h *half) {
	if j.active == h {
		j.active, j.open = nil, nil
	}
	h.state = retired
	wait.Notify(j.due)
}

// write lets a batch gather until the one before it is durable, and then writes it.
func (j *Journal) write(b, previous *batch) {
	defer close(b.done)
	if previous != nil {
		<-previous.done
		// A write past a gap would make the gap look like lost records.
		if !previous.durable {
			return
		}
	}
	j.mu.Lock()
	if j.open == b {
		j.open = nil
	}
	j.mu.Unlock()

	began := time.Now()
	err := b.half.file.write(b.first, b.sectors(), b.tableBytes, b.records)
	if j.config.OnSync != nil {
		j.config.OnSync(began)
	}
	b.records, b.durable = nil, err == nil
	if err != nil {
		j.mu.Lock()
		b.half.spoilt = true
		j.retireLocked(b.half)
		j.mu.Unlock()
		j.report(fmt.Errorf("commit to the journal: %w", err))
	}
}
