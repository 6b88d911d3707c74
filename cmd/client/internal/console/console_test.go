package console

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"
)

func TestOnlyYesConfirms(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "\n": false, "n\n": false, "yes please\n": false, "": false} {
		c := Console{In: strings.NewReader(answer), Err: io.Discard, InIsTerminal: true}
		if err := c.Confirm(t.Context()); (err == nil) != want {
			t.Errorf("%q: got %v", answer, err)
		}
	}
}

func TestAPipeCannotConfirm(t *testing.T) {
	c := Console{In: strings.NewReader("y\n"), Err: io.Discard}
	if err := c.Confirm(t.Context()); err == nil || !strings.Contains(err.Error(), "--yes") {
		t.Fatalf("got %v", err)
	}
}

func TestAnInterruptAnswersNo(t *testing.T) {
	silent, w := io.Pipe()
	defer w.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	c := Console{In: silent, Err: io.Discard, InIsTerminal: true}
	if c.Confirm(ctx) == nil {
		t.Fatal("confirmed")
	}
}

func TestProgressIsErasedBeforeANoteAndAtTheEnd(t *testing.T) {
	var screen strings.Builder
	c := Console{Err: &screen, ErrIsTerminal: true}
	calls, redrawn := 0, make(chan struct{})
	stop := c.Progress(func(time.Duration) string {
		calls++
		if calls == 2 {
			c.Notef("note")
			close(redrawn)
		}
		return "working"
	})
	<-redrawn
	stop()
	got := screen.String()
	if !strings.HasPrefix(got, "working"+eraseLine+"note\nworking") || !strings.HasSuffix(got, eraseLine) {
		t.Fatalf("got %q", got)
	}
}

func TestProgressWritesNothingToAFile(t *testing.T) {
	var log strings.Builder
	c := Console{Err: &log}
	c.Progress(func(time.Duration) string { return "working" })()
	if log.Len() > 0 {
		t.Fatalf("got %q", log.String())
	}
}
