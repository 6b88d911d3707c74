package admit

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"
)

const (
	// toleratedBytes may be held by stalled clients however long others wait:
	// the wait is then for busy clients, and closing a slow one would not end it.
	toleratedBytes = 12 << 20
	// shortAfter tells a shortage from a burst.
	shortAfter = 100 * time.Millisecond

	sweepEvery = 50 * time.Millisecond
	logEvery   = 10 * time.Second
)

// Run closes stalled connections whenever their memory is wanted, until ctx ends.
func (b *Budget) Run(ctx context.Context, logger *slog.Logger) {
	var logged uint64
	var loggedAt, dueAt, wokeAt time.Time
	tick := time.NewTimer(sweepEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.wanted:
		case <-tick.C:
		}
		// After the process has been kept from running, every client looks stalled.
		if !dueAt.IsZero() && time.Since(dueAt) > stallAfter/2 {
			wokeAt = time.Now()
		}
		excused := time.Since(wokeAt) < sweepEvery
		for _, p := range []*pool{b.requests, b.responses} {
			for _, c := range p.shortage().culprits(excused) {
				c.abort()
				if closed := b.closed.Add(1); time.Since(loggedAt) >= logEvery {
					logger.Warn("closed stalled gRPC connections, because others needed their memory",
						"connections", closed-logged, "latest", c.RemoteAddr().String())
					logged, loggedAt = closed, time.Now()
				}
			}
		}
		if dueAt = (time.Time{}); b.requests.isShort() || b.responses.isShort() {
			dueAt = time.Now().Add(sweepEvery)
			tick.Reset(sweepEvery)
		}
	}
}

// shortage is what a pool lacks, and who has it.
type shortage struct {
	wantedBytes, overdrawnBytes int
	// firstBytes is what the first in line wants.
	firstBytes int
	debts      []debt
}

// debt is what a connection has borrowed, while the broker waits for it to move a message.
type debt struct {
	conn              *conn
	bytes, spareBytes int
	stalled           time.Duration
}

// culprits returns as many borrowers as cover the shortage, the longest stalled first.
func (s shortage) culprits(excuseStalls bool) (conns []*conn) {
	stalledBytes := 0
	for _, d := range s.debts {
		if d.stalled >= stallAfter {
			stalledBytes += d.bytes
		}
	}
	if excuseStalls || stalledBytes <= min(toleratedBytes, laneBytes[line]-s.firstBytes) {
		s.wantedBytes = 0
	}
	slices.SortFunc(s.debts, func(a, b debt) int { return cmp.Compare(b.stalled, a.stalled) })
	for _, d := range s.debts {
		// Memory that is spent already cannot wait for a stall to be certain.
		if (d.stalled >= stallAfter && s.wantedBytes > 0) || (d.spareBytes > 0 && s.overdrawnBytes > 0) {
			conns = append(conns, d.conn)
			s.wantedBytes -= d.bytes
			s.overdrawnBytes -= d.spareBytes
		}
	}
	return conns
}

func (p *pool) isShort() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiters) > 0 || p.used[spare] > laneBytes[spare]
}

func (p *pool) shortage() shortage {
	s, all := p.audit()
	for _, d := range all { // without the pool's lock, which comes after a connection's
		var owes bool
		if d.stalled, owes = d.conn.stalledFor(); owes {
			s.debts = append(s.debts, d)
		}
	}
	return s
}

// audit counts the debts of closed connections as repaid, which they soon are.
func (p *pool) audit() (s shortage, debts []debt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dispatch() // waiters have aged
	s.overdrawnBytes = p.used[spare] - laneBytes[spare]
	if len(p.waiters) > 0 && time.Since(p.waiters[0].askedAt) >= shortAfter {
		s.firstBytes = p.waiters[0].bytes
		for _, w := range p.waiters {
			s.wantedBytes += w.bytes
		}
	}
	if s.wantedBytes == 0 && s.overdrawnBytes <= 0 {
		return s, nil
	}
	largest := 0
	for a := range p.borrowers {
		if a.conn.ctx.Err() == nil {
			largest = max(largest, a.used[spare])
			debts = append(debts, debt{conn: a.conn, bytes: a.borrowedBytes(), spareBytes: a.used[spare]})
		} else {
			s.wantedBytes -= a.borrowedBytes()
			s.overdrawnBytes -= a.used[spare]
		}
	}
	s.overdrawnBytes -= largest // or a response larger than the lane could never be sent
	return s, debts
}
