// Package console talks to the person who runs a command: notes, progress and
// questions, all on standard error.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/millpond-log/millpond/cmd/client/internal/input"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	redrawInterval = 250 * time.Millisecond
	eraseLine      = "\r\x1b[K"
	question       = "Continue? [y/N] "
	maxAnswerBytes = 100
)

// Console is a command's standard streams.
type Console struct {
	In       io.Reader
	Out, Err io.Writer

	InIsTerminal, OutIsTerminal, ErrIsTerminal bool
	OutIsFile                                  bool
	// NotesAsJSON makes each note a line of JSON, so that a script can parse all of standard error.
	NotesAsJSON bool

	mu    sync.Mutex // orders writes to Err
	drawn bool       // a progress line is on the screen
}

// System returns the streams of this process.
func System() *Console {
	isTerminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	out, err := os.Stdout.Stat()
	return &Console{
		In: os.Stdin, InIsTerminal: isTerminal(os.Stdin),
		Out: os.Stdout, OutIsTerminal: isTerminal(os.Stdout), OutIsFile: err == nil && out.Mode().IsRegular(),
		Err: os.Stderr, ErrIsTerminal: isTerminal(os.Stderr),
	}
}

// Notef writes a line to standard error. It is safe for concurrent use.
func (c *Console) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); c.NotesAsJSON {
		c.NoteJSON(map[string]string{"note": note})
	} else {
		c.write(note+"\n", false)
	}
}

// NoteJSON writes an object of strings to standard error, on one line.
func (c *Console) NoteJSON(object any) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(object) // strings always encode
	c.write(line.String(), false)
}

// write replaces the progress line, if there is one, with text.
func (c *Console) write(text string, isProgress bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drawn {
		text = eraseLine + text
	}
	c.drawn = isProgress
	_, _ = io.WriteString(c.Err, text) // there is nowhere left to report this
}

// Progress keeps a status line on a terminal until stop is called. Work that
// ends quickly shows nothing. describe runs on another goroutine.
func (c *Console) Progress(describe func(elapsed time.Duration) string) (stop func()) {
	if !c.ErrIsTerminal {
		return func() {}
	}
	began := time.Now()
	return wait.Go(context.Background(), func(ctx context.Context) {
		for wait.Sleep(ctx, redrawInterval) {
			c.write(describe(time.Since(began)), true)
		}
		c.write("", false)
	})
}

// ErrNotConfirmed matches every error of Confirm.
var ErrNotConfirmed = errors.New("not confirmed; nothing was changed")

// Confirm asks whether to go on, and returns nil only for a yes. Without a
// terminal it refuses at once: piped data is not consent, and nobody may be there.
func (c *Console) Confirm(ctx context.Context) error {
	if !c.InIsTerminal {
		return fmt.Errorf("nothing was changed: standard input is not a terminal, so add --yes to confirm%.0w", ErrNotConfirmed)
	}
	if c.NotesAsJSON {
		c.Notef(question)
	} else {
		c.write(question, false)
	}
	answer, err := input.NewLines(input.Interruptible(ctx, c.In), maxAnswerBytes).Next()
	if err != nil && !c.NotesAsJSON {
		c.write("\n", false)
	}
	if word := strings.ToLower(strings.TrimSpace(string(answer))); word != "y" && word != "yes" {
		return ErrNotConfirmed
	}
	return nil
}
