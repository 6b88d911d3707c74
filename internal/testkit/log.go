package testkit

import (
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// Quiet is a logger that writes nothing.
var Quiet = slog.New(slog.DiscardHandler)

// Logger writes to the test's output, which a failure shows, and to any copies.
func Logger(t testing.TB, copies ...io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(io.MultiWriter(append(copies, t.Output())...), nil))
}

// Transcript is an output that a test can read while other goroutines write to it.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *Transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
