package history

import (
	"encoding/json"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Recorder lets many clients add to one history.
type Recorder struct {
	began time.Time
	leapt atomic.Int64

	mu      sync.Mutex
	history History
}

// NewRecorder starts a history, and its clock.
func NewRecorder() *Recorder {
	now := time.Now()
	return &Recorder{began: now, history: History{Began: now}}
}

// Now returns the time for a [Span].
func (r *Recorder) Now() time.Duration { return time.Since(r.began) + time.Duration(r.leapt.Load()) }

// Leap sets the history's clock ahead, to keep up with a simulation's wall clocks.
func (r *Recorder) Leap(d time.Duration) { r.leapt.Add(int64(d)) }

// Since returns the span from start to now.
func (r *Recorder) Since(start time.Duration) Span { return Span{start, r.Now()} }

// With gives use the history, for it alone. It may be kept only once all clients have stopped.
func (r *Recorder) With(use func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use(&r.history)
}

// Save writes the history as JSON.
func (h *History) Save(path string) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o640)
}
