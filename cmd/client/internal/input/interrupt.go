package input

import (
	"context"
	"errors"
	"io"
	"time"
)

// quietTime is how long a source must stay silent after an interrupt to count as idle.
const quietTime = 100 * time.Millisecond

var (
	// ErrInterrupted means that reading was stopped with input left over.
	ErrInterrupted = errors.New("interrupted before the end of the input")
	// ErrIdle means that reading was stopped when every line so far had been returned.
	ErrIdle = errors.New("interrupted while waiting for input")
)

// Interruptible returns a reader that fails with ErrInterrupted or ErrIdle once
// ctx is done, even while r blocks. It must not be read after that. A blocked
// Read of r cannot be recalled; its goroutine ends when r is closed.
func Interruptible(ctx context.Context, r io.Reader) io.Reader {
	return &interruptible{ctx: ctx, src: r, buffer: make([]byte, bufferBytes)}
}

type interruptible struct {
	ctx    context.Context
	src    io.Reader
	buffer []byte // an abandoned Read must not write to the caller's memory
}

type readResult struct {
	n   int
	err error
}

func (r *interruptible) Read(p []byte) (int, error) {
	buffer := r.buffer[:min(len(p), len(r.buffer))]
	done := make(chan readResult, 1)
	go func() {
		n, err := r.src.Read(buffer)
		done <- readResult{n, err}
	}()

	var result readResult
	select {
	case result = <-done:
	case <-r.ctx.Done():
		select {
		case result = <-done:
		case <-time.After(quietTime):
		}
	}
	switch {
	case r.ctx.Err() == nil:
		return copy(p, buffer[:result.n]), result.err
	case result.n > 0:
		return 0, ErrInterrupted
	default:
		// Not io.EOF even if the source ended: Ctrl-C also kills the other
		// end of a pipe, perhaps in the middle of a line.
		return 0, ErrIdle
	}
}
