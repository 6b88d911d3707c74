package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/input"
)

const maxUnacknowledgedLines = 1 << 16

// feed sends the lines of its sources, and keeps track of the first that was
// not acknowledged. One goroutine reads and enqueues; another follows the
// acknowledgements in line order, so a failure shows even while the input is idle.
type feed struct {
	env          *env
	topic        client.Topic
	sources      []source
	maxLineBytes int
	parse        func(line []byte) (client.Record, error)

	enqueue                          func(context.Context, client.Record) (client.Ack, error)
	sent                             chan sentLine
	records, payloadBytes, readBytes atomic.Int64
	skippedLines                     int64
}

// place is a line, from 1, of one of the sources.
type place struct {
	source int
	line   int64
}

type sentLine struct {
	place
	ack          client.Ack
	payloadBytes int
}

// halt is the first line that was not acknowledged, and why.
type halt struct {
	place
	cause error
	// sent means that the line was enqueued, and so may later ones have been.
	sent bool
}

// run sends the lines through producer, closes it, and says where to resume if it could not send them all.
func (f *feed) run(ctx context.Context, producer *client.Producer) error {
	f.enqueue = producer.Enqueue
	h := f.send(ctx)
	_ = producer.Close(f.env.windDown) // it can only repeat what Wait has returned, or name a later line
	switch {
	case h.sent:
		return f.stoppedAt(h, "The rest may be stored in part.")
	case errors.Is(h.cause, input.ErrIdle):
		f.env.Notef("Interrupted while waiting for input. %s", f.acknowledgedBefore(h.place))
	case h.cause != nil:
		return f.stoppedAt(h, "Nothing else was sent.")
	}
	return nil
}

// send returns the zero halt once every line is acknowledged.
func (f *feed) send(ctx context.Context) halt {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	defer f.showProgress()()
	f.sent = make(chan sentLine, maxUnacknowledgedLines)
	var unread place
	var readErr error
	go func() {
		defer close(f.sent)
		unread, readErr = f.sendAll(ctx)
	}()

	var failed place
	var sendErr error
	for line := range f.sent {
		if sendErr != nil {
			continue // the reader must not block on its way out
		}
		if _, sendErr = line.ack.Wait(f.env.windDown); sendErr != nil {
			failed = line.place
			stopReading()
			continue
		}
		f.records.Add(1)
		f.payloadBytes.Add(int64(line.payloadBytes))
	}
	if sendErr != nil {
		return halt{place: failed, cause: sendErr, sent: true}
	}
	return halt{place: unread, cause: readErr}
}

// sendAll returns, with an error, the first line that it did not enqueue.
func (f *feed) sendAll(ctx context.Context) (place, error) {
	for i, s := range f.sources {
		at := place{source: i, line: 1}
		r, err := s.open(f.env.In)
		if err != nil {
			return at, err
		}
		at, err = f.sendLines(at, input.NewLines(input.Interruptible(ctx, r), f.maxLineBytes))
		_ = r.Close() // it was only read
		if errors.Is(err, input.ErrIdle) && (s.sizeBytes >= 0 || i < len(f.sources)-1) {
			err = input.ErrInterrupted
		}
		if !errors.Is(err, io.EOF) {
			return at, err
		}
	}
	return place{}, nil
}

func (f *feed) sendLines(at place, lines *input.Lines) (place, error) {
	for {
		line, err := lines.Next()
		at.line = lines.Number()
		if errors.Is(err, input.ErrTooLong) {
			err = fmt.Errorf("the line is %w: it is over %d bytes, and max.message.bytes is %d for topic %q",
				client.ErrTooLarge, f.maxLineBytes, f.topic.MaxMessageBytes, f.topic.Name)
		}
		if err != nil {
			return at, err
		}
		if at.line == 1 && bytes.Contains(line, []byte("\r")) {
			f.env.Notef("warning: %v line 1 holds a CR, which does not end a line; if it should, pass the input through tr '\\r' '\\n'", f.sources[at.source])
		}
		f.readBytes.Add(int64(len(line)) + 1)
		record, err := f.parse(line)
		if errors.Is(err, errBlank) {
			f.skippedLines++
			continue
		}
		if err != nil {
			return at, err
		}
		ack, err := f.enqueue(f.env.windDown, record)
		if err != nil {
			return at, err
		}
		f.sent <- sentLine{at, ack, len(record.Key) + len(record.Value)}
	}
}

func (f *feed) explain(h halt) error {
	return fmt.Errorf("%v line %d: %w", f.sources[h.source], h.line, h.cause)
}

func (f *feed) stoppedAt(h halt, rest string) error {
	return fmt.Errorf("%w\n%s %s", f.explain(h), f.acknowledgedBefore(h.place), rest)
}

func (f *feed) acknowledgedBefore(at place) string {
	switch {
	case at.line > 1:
		return fmt.Sprintf("All lines up to line %d of %v were acknowledged.", at.line-1, f.sources[at.source])
	case at.source > 0:
		return fmt.Sprintf("All lines up to the end of %v were acknowledged.", f.sources[at.source-1])
	}
	return "No line was acknowledged."
}

// showProgress stays out of the way of someone who is typing the input.
func (f *feed) showProgress() (stop func()) {
	var totalBytes int64
	sized := true
	for _, s := range f.sources {
		if s.path == standardInput && f.env.InIsTerminal {
			if f.env.ErrIsTerminal {
				f.env.Notef("Type one record on each line; Ctrl-D ends.")
			}
			return func() {}
		}
		totalBytes += s.sizeBytes
		sized = sized && s.sizeBytes >= 0
	}
	return f.env.Progress(func(elapsed time.Duration) string {
		text := "acknowledged " + throughput(f.records.Load(), f.payloadBytes.Load(), elapsed)
		if sized && totalBytes > 0 {
			text += fmt.Sprintf(", %d%% read", min(100*f.readBytes.Load()/totalBytes, 100))
		}
		return text
	})
}
