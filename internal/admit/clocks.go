package admit

import "time"

const (
	// A message in transit has stalled once stallAfter passes without progressBytes of it moving.
	stallAfter    = 500 * time.Millisecond
	progressBytes = 64 << 10

	// maxPause is how long a connection may go unread for each window of data. A heartbeat or a ping
	// behind a stream's full window thus waits twice that at most, which is less than the Go client's timeouts.
	maxPause = 2 * time.Second
)

// progress times a message that waits for the client. The zero value is none.
type progress struct {
	since time.Time
	bytes int
}

func (p *progress) start() { *p = progress{since: time.Now()} }

func (p *progress) stop() { *p = progress{} }

func (p *progress) running() bool { return !p.since.IsZero() }

func (p *progress) advance(bytes int) {
	if p.bytes += bytes; p.running() && p.bytes >= progressBytes {
		p.start()
	}
}

// patience is what is left of maxPause. It also ends the deadlock of
// connections that have each sent parts of several requests.
type patience struct {
	spent   time.Duration
	spentAt time.Time
	bytes   int // read since the first pause
}

func (p *patience) left() time.Duration {
	if time.Since(p.spentAt) > maxPause {
		*p = patience{}
	}
	return maxPause - p.spent
}

func (p *patience) spend(pause time.Duration) {
	if p.spent < maxPause {
		p.spent, p.spentAt = p.spent+pause, time.Now()
	}
}

func (p *patience) advance(bytes int) {
	if p.bytes += bytes; p.bytes >= windowBytes {
		*p = patience{}
	}
}
