// Package logthrottle keeps one failure that strikes many partitions or connections from flooding the log.
package logthrottle

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"
)

const (
	// Each warning or error is logged at most burst times in a window.
	burst  = 5
	window = time.Minute
	// maxMessages are told apart. Further ones, as from a library that formats its own, count as one.
	maxMessages = 256
)

// New returns a logger that leaves out repeated warnings and errors, unless debugging is on.
// The next line with the same message says how many, as "suppressed".
func New(logger *slog.Logger) *slog.Logger {
	return slog.New(handler{logger.Handler(), &throttle{byMessage: map[string]*repeats{}}})
}

type handler struct {
	slog.Handler
	throttle *throttle
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.throttle}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.throttle}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn && !h.Enabled(ctx, slog.LevelDebug) {
		suppressed, ok := h.throttle.admit(record.Message, record.Time)
		if !ok {
			return nil
		}
		if suppressed > 0 {
			record = record.Clone()
			record.AddAttrs(slog.Int("suppressed", suppressed))
		}
	}
	return h.Handler.Handle(ctx, record)
}

type throttle struct {
	mu        sync.Mutex
	byMessage map[string]*repeats
}

type repeats struct {
	since              time.Time
	logged, suppressed int
}

func (b *throttle) admit(message string, now time.Time) (suppressed int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byMessage[message] == nil && len(b.byMessage) >= maxMessages {
		maps.DeleteFunc(b.byMessage, func(_ string, r *repeats) bool { return now.Sub(r.since) >= window && r.suppressed == 0 })
		if len(b.byMessage) >= maxMessages {
			message = ""
		}
	}
	r := b.byMessage[message]
	if r == nil {
		r = new(repeats)
		b.byMessage[message] = r
	}
	if now.Sub(r.since) >= window {
		r.since, r.logged = now, 0
	}
	if r.logged == burst {
		r.suppressed++
		return 0, false
	}
	suppressed, r.suppressed = r.suppressed, 0
	r.logged++
	return suppressed, true
}
