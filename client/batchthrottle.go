package client

import "time"

// A batch costs each replica a sync, whatever its size. Over many partitions,
// sending each batch as soon as it has a record would keep all of them small. So
// only earlyBytes of batches that could have grown are in flight, and the others
// fill while they wait their turn. A batch stops counting after
// earlyTimeout, so that stuck partitions cannot hold up the rest.
const (
	earlyBytes   = 2 << 20
	earlyTimeout = 200 * time.Millisecond
)

// batchThrottle gives batches that are not full their turn, oldest first. The producer's lock guards it.
type batchThrottle struct {
	waiting []*pendingBatch
	// charged has those that count towards earlyBytes.
	charged map[*pendingBatch]charge
	bytes   int
	// timer calls releaseOverdue. It runs while any batch waits.
	timer *time.Timer
}

type charge struct {
	bytes int
	at    time.Time
}

// admits reports whether a batch has had its turn, and otherwise puts it in line.
func (p *batchThrottle) admits(b *pendingBatch) bool {
	switch {
	case b.turn != unasked:
	case len(p.waiting) == 0 && p.bytes < earlyBytes:
		p.charge(b)
	default:
		b.turn, p.waiting = inLine, append(p.waiting, b)
		if len(p.waiting) == 1 {
			p.timer.Reset(earlyTimeout / 4)
		}
	}
	return b.turn == granted
}

func (p *batchThrottle) charge(b *pendingBatch) {
	b.turn, p.charged[b] = granted, charge{b.builder.Size(), time.Now()}
	p.bytes += b.builder.Size()
}

// release passes on the turn of a batch that has been answered or given up.
func (p *batchThrottle) release(b *pendingBatch) {
	p.bytes -= p.charged[b].bytes
	delete(p.charged, b)
	p.admitWaiting()
}

func (p *batchThrottle) releaseOverdue() {
	for b, c := range p.charged {
		if time.Since(c.at) >= earlyTimeout {
			p.release(b)
		}
	}
	if len(p.waiting) > 0 {
		p.timer.Reset(earlyTimeout / 4)
	}
}

func (p *batchThrottle) admitWaiting() {
	for len(p.waiting) > 0 && p.bytes < earlyBytes {
		b := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		if !b.sealed && !b.finished {
			p.charge(b)
			b.queue.timer.Reset(0) // not advance, which may be the caller
		}
	}
}

// turn is where a batch stands with the throttle.
type turn int8

const (
	unasked turn = iota
	inLine
	granted
)
