package client

import "time"

// A batch costs each replica a sync, whatever its size. Over many partitions,
// sending each batch as soon as it has a record would keep all of them small. So
// only earlyBytes of batches that could have grown are in flight, and the others
// fill while they wait their turn. After earlyPatience without a turn, those in
// flight stop counting, so that stuck partitions cannot hold up the rest.
const (
	earlyBytes    = 2 << 20
	earlyPatience = 100 * time.Millisecond
)

// pacer gives batches that are not full their turn, oldest first. The producer's lock guards it.
type pacer struct {
	waiting []*pendingBatch
	// charged has the sizes, at their turn, of those that count towards earlyBytes.
	charged map[*pendingBatch]int
	bytes   int
	// impatience calls forgive. It runs while any batch waits.
	impatience *time.Timer
}

// admits reports whether a batch has had its turn, and otherwise puts it in line.
func (p *pacer) admits(b *pendingBatch) bool {
	switch {
	case b.turn != unasked:
	case len(p.waiting) == 0 && p.bytes < earlyBytes:
		p.charge(b)
	default:
		if b.turn, p.waiting = inLine, append(p.waiting, b); len(p.waiting) == 1 {
			p.impatience.Reset(earlyPatience)
		}
	}
	return b.turn == granted
}

func (p *pacer) charge(b *pendingBatch) {
	b.turn, p.charged[b] = granted, b.builder.Size()
	p.bytes += b.builder.Size()
}

// release passes on the turn of a batch that has been answered or given up.
func (p *pacer) release(b *pendingBatch) {
	p.bytes -= p.charged[b]
	delete(p.charged, b)
	p.admitWaiting()
}

func (p *pacer) forgive() {
	clear(p.charged)
	p.bytes = 0
	p.admitWaiting()
}

func (p *pacer) admitWaiting() {
	for len(p.waiting) > 0 && p.bytes < earlyBytes {
		b := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		if !b.sealed && !b.finished {
			p.charge(b)
			p.impatience.Reset(earlyPatience)
			b.queue.timer.Reset(0) // not advance, which may be the caller
		}
	}
}

// turn is where a batch stands with the pacer.
type turn int8

const (
	unasked turn = iota
	inLine
	granted
)
