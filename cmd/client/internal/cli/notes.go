package cli

import (
	"context"
	"log/slog"
	"slices"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
)

// noteHandler writes what a library logs as this program's own notes: the message, and then each value.
type noteHandler struct {
	console *console.Console
	attrs   []slog.Attr
}

func (noteHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h noteHandler) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	if record.Level >= slog.LevelWarn {
		line = "warning: " + line
	}
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		line += ": " + attr.Value.Resolve().String()
	}
	h.console.Notef("%s", line)
	return nil
}

func (h noteHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return noteHandler{h.console, slices.Concat(h.attrs, attrs)}
}

// WithGroup has nothing to do, since keys are not shown.
func (h noteHandler) WithGroup(string) slog.Handler { return h }
