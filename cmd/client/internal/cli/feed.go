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
	"github.com/millpond-log/millpond/internal/wait"
)

const maxUnacknowledgedRecords = 1 << 16

// feed sends the records of its sources, and keeps track of the first that was
// not acknowledged. One goroutine reads and enqueues; another follows the
// acknowledgements in input order, so a failure shows even while the input is idle.
type feed struct {
	env          *env
	topic        client.Topic
	sources      []source
	form         inputForm
	maxTextBytes int
	parse        func(text []byte) (client.Record, error)
	// allOrNothing means that all of the input is to be stored, or none.
	allOrNothing bool

	enqueue                          func(context.Context, client.Record) (client.Ack, error)
	sent                             chan sentRecord
	records, payloadBytes, readBytes atomic.Int64
	skippedLines                     int64
}

// place is where a record begins in one of the sources.
type place struct {
	source int
	input.Place
}

type sentRecord struct {
	place
	ack          client.Ack
	payloadBytes int
}

// halt is the first record that was not acknowledged, and why.
type halt struct {
	place
	cause error
	// sent means that the record was enqueued, and so may later ones have been.
	sent bool
}

// run sends the records through producer, closes it, and says where to resume if it could not send them all.
func (f *feed) run(ctx context.Context, producer *client.Producer) error {
	f.enqueue = producer.Enqueue
	h := f.send(ctx)
	_ = producer.Close(f.env.windDown) // it can only repeat what Wait has returned, or name a later record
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

// send returns the zero halt once every record is acknowledged.
func (f *feed) send(ctx context.Context) halt {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	defer f.showProgress()()
	f.sent = make(chan sentRecord, maxUnacknowledgedRecords)
	var unread place
	var readErr error
	go func() {
		defer close(f.sent)
		unread, readErr = f.sendAll(ctx)
	}()

	var failed place
	var sendErr error
	for record := range f.sent {
		if sendErr != nil {
			continue // the reader must not block on its way out
		}
		if _, sendErr = record.ack.Wait(f.env.windDown); sendErr != nil {
			failed = record.place
			stopReading()
			continue
		}
		f.records.Add(1)
		f.payloadBytes.Add(int64(record.payloadBytes))
	}
	if sendErr != nil {
		return halt{place: failed, cause: sendErr, sent: true}
	}
	return halt{place: unread, cause: readErr}
}

// sendAll returns, with an error, the first record that it did not enqueue.
func (f *feed) sendAll(ctx context.Context) (place, error) {
	for i, s := range f.sources {
		r, err := s.open(f.env.In)
		if err != nil {
			return place{source: i}, err
		}
		at, err := f.sendSource(i, f.split(s, input.Interruptible(ctx, r)))
		_ = r.Close() // it was only read
		if errors.Is(err, input.ErrIdle) && (!s.isPipe() || i < len(f.sources)-1) {
			err = input.ErrInterrupted
		}
		if !errors.Is(err, io.EOF) {
			return at, err
		}
	}
	return place{}, nil
}

func (f *feed) split(s source, r io.Reader) input.Splitter {
	switch f.form {
	case jsonForm:
		return input.NewObjects(r, f.maxTextBytes)
	case fileForm:
		return input.NewWhole(r, f.maxTextBytes)
	}
	// The end of a pipe does not say whether its writer finished, but half a line
	// suggests that it did not. JSON needs no such rule: its objects close.
	lines := input.NewLines(r, f.maxTextBytes)
	lines.RequireEnd = f.allOrNothing && s.isPipe() && !f.isTyped(s)
	return lines
}

func (f *feed) isTyped(s source) bool { return s.path == standardInput && f.env.InIsTerminal }

func (f *feed) sendSource(source int, texts input.Splitter) (place, error) {
	for {
		text, err := texts.Next()
		at := place{source, texts.Place()}
		if err != nil {
			return at, f.explainRead(err)
		}
		if f.form == linesForm && at.Line == 1 && bytes.Contains(text, []byte("\r")) {
			f.env.Notef("warning: %v line 1 holds a CR, which does not end a line; if it should, pass the input through tr '\\r' '\\n'", f.sources[source])
		}
		f.readBytes.Add(int64(len(text)) + 1)
		record, err := f.parse(text)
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
		f.sent <- sentRecord{at, ack, len(record.Key) + len(record.Value)}
	}
}

func (f *feed) explainRead(err error) error {
	switch {
	case errors.Is(err, input.ErrTooLong):
		return fmt.Errorf("the record is %w: its input is over %d bytes, and max.message.bytes is %d for topic %q",
			client.ErrTooLarge, f.maxTextBytes, f.topic.MaxMessageBytes, f.topic.Name)
	case errors.Is(err, input.ErrNoLineEnd):
		return advisedError{fmt.Errorf("%w, so the program that wrote it may have died", err),
			"If the input is whole, end its last line with a newline, or send it from a file."}
	}
	return err
}

// unit is what the input is counted in.
func (f *feed) unit() string {
	if f.form == fileForm {
		return "file"
	}
	return "line"
}

func (f *feed) explain(h halt) error {
	switch s := f.sources[h.source]; {
	case h.Record > 0:
		return ofKind(errBadInput, fmt.Errorf("%v line %d (record %d): %w", s, h.Line, h.Record, h.cause))
	case h.Line > 0:
		return ofKind(errBadInput, fmt.Errorf("%v line %d: %w", s, h.Line, h.cause))
	default:
		return fmt.Errorf("%v: %w", s, h.cause)
	}
}

func (f *feed) stoppedAt(h halt, rest string) error {
	return fmt.Errorf("%w\n%s %s", f.explain(h), f.acknowledgedBefore(h.place), rest)
}

func (f *feed) acknowledgedBefore(at place) string {
	switch {
	case at.Record > 1:
		return fmt.Sprintf("All records up to record %d of %v were acknowledged.", at.Record-1, f.sources[at.source])
	case at.Record == 0 && at.Line > 1:
		return fmt.Sprintf("All lines up to line %d of %v were acknowledged.", at.Line-1, f.sources[at.source])
	case at.source > 0:
		return fmt.Sprintf("All %ss up to the end of %v were acknowledged.", f.unit(), f.sources[at.source-1])
	}
	return fmt.Sprintf("No %s was acknowledged.", f.unit())
}

// showProgress stays out of the way of someone who is typing the input.
func (f *feed) showProgress() (stop func()) {
	var totalBytes int64
	sized := true
	for _, s := range f.sources {
		if f.isTyped(s) {
			if f.env.ErrIsTerminal && f.form == fileForm {
				f.env.Notef("Type the record; Ctrl-D ends it.")
			} else if f.env.ErrIsTerminal {
				f.env.Notef("Type one record on each line; Ctrl-D ends.")
			}
			return func() {}
		}
		totalBytes += s.sizeBytes
		sized = sized && !s.isPipe()
	}
	return f.env.Progress(func(elapsed time.Duration) string {
		text := "acknowledged " + throughput(f.records.Load(), f.payloadBytes.Load(), elapsed)
		if sized && totalBytes > 0 {
			text += fmt.Sprintf(", %d%% read", min(100*f.readBytes.Load()/totalBytes, 100))
		}
		return text
	})
}

// signalLag is how long after the end of a pipe a signal can still abort. Ctrl-C
// kills the writer too, and the end of its output may be seen before the signal.
const signalLag = 100 * time.Millisecond

const unknownOutcomeAdvice = "Either every line is stored or none is. Once 'client txn list' no longer shows the transaction, " +
	"look with 'client consume' before you send the input again."

// transact sends all the records as one transaction.
func (f *feed) transact(ctx context.Context, cfg client.TransactionConfig) error {
	e := f.env
	f.allOrNothing = true
	producer, err := await(ctx, e, e.client.NewTransactionalProducer, cfg)
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	defer producer.Close()

	began := time.Now()
	stopLastWords := func() bool { return false }
	err = producer.Transact(e.windDown, func(tx *client.Txn) error {
		f.enqueue = tx.Enqueue
		if h := f.send(ctx); h.cause != nil {
			return f.explain(h)
		}
		if f.sources[len(f.sources)-1].isPipe() {
			wait.Sleep(ctx, signalLag)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// After a second signal, the process may be gone before Transact returns.
		stopLastWords = context.AfterFunc(e.windDown, func() {
			e.Notef("Interrupted during the commit, so the outcome of transaction %q is unknown. %s", cfg.ID, unknownOutcomeAdvice)
		})
		return nil
	})
	stopLastWords()
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, client.ErrAborted):
		return advisedError{fmt.Errorf("the outcome of transaction %q is unknown: %w", cfg.ID, err), unknownOutcomeAdvice}
	}
	err = fmt.Errorf("%w\nNo %s was committed.", err, f.unit()) //nolint:revive,staticcheck // a sentence for the user
	if nextStep(err) == "" && ctx.Err() == nil && time.Since(began) >= cfg.Timeout {
		return advisedError{err, fmt.Sprintf("If the input needs more than %v, raise --txn-timeout.", cfg.Timeout)}
	}
	return err
}
