// Package input splits a stream into the texts of records: lines, JSON objects,
// or the whole of it.
package input

import (
	"bufio"
	"errors"
	"io"

	"github.com/millpond-log/millpond/internal/textio"
)

const bufferBytes = 64 << 10

// ErrTooLong means that a record's text is longer than the splitter's limit.
var ErrTooLong = errors.New("it is too long")

// Splitter never waits for more input than the text it returns, so it can
// follow a pipe or a terminal.
type Splitter interface {
	// Next returns the next text, or io.EOF. The bytes are valid until the next
	// call. Do not call it again after an error.
	Next() ([]byte, error)
	// Place is where the text begins that the last Next returned or failed on.
	Place() Place
}

// Place says where to resume. It is zero for the whole of a stream.
type Place struct {
	// Line counts from 1.
	Line int64
	// Record counts from 1. It is set only where the input cannot be cut at Line:
	// in an array, or after another record on the same line.
	Record int64
}

// newTextReader buffers below the decoder too, which asks for only 4 KiB at a time.
func newTextReader(r io.Reader) *bufio.Reader {
	return bufio.NewReaderSize(textio.NewReader(bufio.NewReaderSize(r, bufferBytes)), bufferBytes)
}

// Whole is a Splitter that returns all of a stream, byte for byte.
type Whole struct {
	src      io.Reader
	maxBytes int
	done     bool
}

// NewWhole reads at most one byte more than maxBytes.
func NewWhole(r io.Reader, maxBytes int) *Whole { return &Whole{src: r, maxBytes: maxBytes} }

func (w *Whole) Place() Place { return Place{} }

func (w *Whole) Next() ([]byte, error) {
	if w.done {
		return nil, io.EOF
	}
	w.done = true
	data, err := io.ReadAll(io.LimitReader(w.src, int64(w.maxBytes)+1))
	switch {
	case errors.Is(err, ErrIdle):
		return nil, ErrInterrupted // the one record is still to be sent
	case err != nil:
		return nil, err
	case len(data) > w.maxBytes:
		return nil, ErrTooLong
	}
	return data, nil
}
