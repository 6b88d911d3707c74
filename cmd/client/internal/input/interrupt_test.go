package input

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAnInterruptTellsAnIdleSourceFromOneWithMoreToGive(t *testing.T) {
	for name, c := range map[string]struct {
		before, after string
		closed        bool
		want          error
	}{
		"idle":                    {before: "one\n", want: ErrIdle},
		"more lines":              {before: "one\n", after: "two\n", want: ErrInterrupted},
		"half a line":             {before: "one\ntw", want: ErrInterrupted},
		"writer killed in a line": {before: "one\ntw", closed: true, want: ErrInterrupted},
	} {
		t.Run(name, func(t *testing.T) {
			r, w, err := os.Pipe()
			testkit.Must(t, err)
			defer r.Close()
			defer w.Close()
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			lines := NewLines(Interruptible(ctx, r), 100)

			if _, err := w.WriteString(c.before); err != nil {
				t.Fatal(err)
			}
			if line, err := lines.Next(); string(line) != "one" {
				t.Fatalf("got %q, %v", line, err)
			}
			if _, err := w.WriteString(c.after); err != nil {
				t.Fatal(err)
			}
			interrupt()
			if c.closed {
				_ = w.Close()
			}
			if line, err := lines.Next(); !errors.Is(err, c.want) {
				t.Fatalf("got %q, %v; want %v", line, err, c.want)
			}
		})
	}
}
