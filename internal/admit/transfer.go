package admit

import "time"

// A message in transit has stalled once StallAfter passes without StepBytes of it moving.
const (
	StallAfter = 500 * time.Millisecond
	StepBytes  = 64 << 10
)

// Delay is how long a client has taken over a whole message, and over the current step of it.
type Delay struct{ Message, Stalled time.Duration }

// Transfer times a message that waits for the client. The zero value is none. Its connection's lock guards it.
type Transfer struct {
	beganAt, movedAt time.Time
	bytes            int // since movedAt
}

// Start begins a message.
func (t *Transfer) Start() {
	now := time.Now()
	*t = Transfer{beganAt: now, movedAt: now}
}

// Stop ends it.
func (t *Transfer) Stop() { *t = Transfer{} }

// Running is true between Start and Stop.
func (t *Transfer) Running() bool { return !t.beganAt.IsZero() }

// Advance notes that bytes have moved.
func (t *Transfer) Advance(bytes int) {
	t.bytes += bytes
	if t.Running() && t.bytes >= StepBytes {
		t.movedAt, t.bytes = time.Now(), 0
	}
}

// Excuse takes off the stall a time in which it was the broker that kept the client waiting.
func (t *Transfer) Excuse(from, until time.Time) {
	if t.Running() {
		t.movedAt = until.Add(-max(from.Sub(t.movedAt), 0))
	}
}

// Longest returns the longer of d and this transfer's delay.
func (t *Transfer) Longest(d Delay, now time.Time) Delay {
	if !t.Running() {
		return d
	}
	return Delay{max(d.Message, now.Sub(t.beganAt)), max(d.Stalled, now.Sub(t.movedAt))}
}
