package sim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// maxEvents are kept. Past that, the older half goes.
const maxEvents = 200_000

// A Trace is the logs of all brokers, debugging included, and the faults, in the order in which they happened.
type Trace struct {
	began time.Time

	mu      sync.Mutex
	events  []event
	stopped bool
}

// An event is formatted only if it is printed.
type event struct {
	// machine is 0 for what the simulation did.
	machine int
	context []slog.Attr
	record  slog.Record
}

func newTrace() *Trace { return &Trace{began: time.Now()} }

// Note adds a line of the caller's own.
func (t *Trace) Note(format string, args ...any) {
	t.add(event{record: slog.NewRecord(time.Now(), slog.LevelInfo, fmt.Sprintf(format, args...), 0)})
}

func (t *Trace) add(e event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		return
	}
	if len(t.events) == maxEvents {
		t.events = slices.Clone(t.events[maxEvents/2:])
	}
	t.events = append(t.events, e)
}

// Stop ends the trace, so that its last lines are about a failure and not about cleaning up.
func (t *Trace) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
}

// String returns all of the trace.
func (t *Trace) String() string { return t.Last(maxEvents) }

// Last returns the last lines of the trace.
func (t *Trace) Last(lines int) string { return t.print(lines, func(event) bool { return true }) }

// Group returns the last lines about one Raft group, among the faults and what brokers say of themselves.
func (t *Trace) Group(id string, lines int) string {
	return t.print(lines, func(e event) bool {
		i := slices.IndexFunc(e.context, func(a slog.Attr) bool { return a.Key == "replica" })
		return i < 0 && e.record.Level >= slog.LevelInfo || i >= 0 && e.context[i].Value.String() == id
	})
}

// Count returns how many times a broker has logged a message that contains text.
func (t *Trace) Count(id int, text string) (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.events {
		if e.machine == id && strings.Contains(e.record.Message, text) {
			count++
		}
	}
	return count
}

// print shows a line that a broker repeats only the first time, with a count.
func (t *Trace) print(most int, wanted func(event) bool) string {
	type line struct {
		at      time.Duration
		text    string
		repeats int
	}
	var lines []line
	latest := map[string]int{}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.events {
		if !wanted(e) {
			continue
		}
		text := e.String()
		if e.machine == 0 {
			clear(latest)
		} else if i, seen := latest[text]; seen {
			lines[i].repeats++
			continue
		}
		latest[text], lines = len(lines), append(lines, line{at: e.record.Time.Sub(t.began), text: text})
	}
	var out strings.Builder
	for _, l := range lines[max(0, len(lines)-most):] {
		fmt.Fprintf(&out, "%9.3fs %s", l.at.Seconds(), l.text)
		if l.repeats > 0 {
			fmt.Fprintf(&out, " (and %d more times)", l.repeats)
		}
		out.WriteByte('\n')
	}
	return out.String()
}

func (e event) String() string {
	if e.machine == 0 {
		return "--- " + e.record.Message
	}
	text := fmt.Sprintf("[%d] %s %s", e.machine, e.record.Level, e.record.Message)
	add := func(a slog.Attr) bool {
		if a.Key != "node" {
			text += " " + a.String()
		}
		return true
	}
	for _, a := range e.context {
		add(a)
	}
	e.record.Attrs(add)
	return text
}

// traceHandler is the log of one process. It leaves out what the node says once it is dead.
type traceHandler struct {
	trace    *Trace
	machine  int
	silenced <-chan struct{}
	context  []slog.Attr
}

func (h *traceHandler) Enabled(context.Context, slog.Level) bool { return !wait.Closed(h.silenced) }
func (h *traceHandler) WithGroup(string) slog.Handler            { return h }

func (h *traceHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	with.context = slices.Concat(h.context, attrs)
	return &with
}

func (h *traceHandler) Handle(_ context.Context, record slog.Record) error {
	h.trace.add(event{h.machine, h.context, record.Clone()})
	return nil
}
