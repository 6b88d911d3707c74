package logthrottle

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatedWarningsAreCountedInPlaceOfBeingLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger := New(slog.New(slog.NewTextHandler(&out, nil)))
		for i := range 100 {
			logger.With("replica", i).Error("failed")
			logger.Info("changed")
		}
		logger.Warn("another")
		time.Sleep(window)
		logger.Error("failed")
		for text, want := range map[string]int{"failed": burst + 1, "changed": 100, "another": 1, "suppressed": 1, "msg=failed suppressed=95": 1} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is in %d lines, want %d", text, got, want)
			}
		}
	})
}

func TestMessagesThatAllDifferAreBoundedToo(t *testing.T) {
	var out strings.Builder
	logger := New(slog.New(slog.NewTextHandler(&out, nil)))
	for i := range 10 * maxMessages {
		logger.Warn(strconv.Itoa(i))
	}
	if lines := strings.Count(out.String(), "\n"); lines != maxMessages+burst {
		t.Errorf("got %d lines", lines)
	}
}

func TestDebuggingShowsEveryLine(t *testing.T) {
	var out strings.Builder
	logger := New(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	for range 100 {
		logger.Warn("failed")
	}
	if lines := strings.Count(out.String(), "\n"); lines != 100 {
		t.Errorf("got %d lines", lines)
	}
}
