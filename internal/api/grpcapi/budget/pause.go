package budget

import "time"

// maxPause is how long a connection may go unread for each window of data. A heartbeat or a ping
// behind a stream's full window thus waits twice that at most, which is less than the Go client's timeouts.
const maxPause = 2 * time.Second

// pauseLimit has what is left of maxPause. It also ends the deadlock of
// connections that have each sent parts of several requests.
type pauseLimit struct {
	spent   time.Duration
	spentAt time.Time
	bytes   int // read since the first pause
}

func (p *pauseLimit) left() time.Duration {
	if time.Since(p.spentAt) > maxPause {
		*p = pauseLimit{}
	}
	return maxPause - p.spent
}

func (p *pauseLimit) spend(pause time.Duration) {
	if p.spent < maxPause {
		p.spent, p.spentAt = p.spent+pause, time.Now()
	}
}

func (p *pauseLimit) advance(bytes int) {
	p.bytes += bytes
	if p.bytes >= windowBytes {
		*p = pauseLimit{}
	}
}
