package input

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrNoLineEnd means that the input stopped in the middle of a line.
var ErrNoLineEnd = errors.New("the line has no end")

// Lines is a Splitter of text whose lines end in LF or CRLF.
type Lines struct {
	// RequireEnd makes a last line that has no end fail with ErrNoLineEnd.
	RequireEnd bool

	src      *bufio.Reader
	maxBytes int
	number   int64
	long     []byte // holds a line that does not fit src's buffer
}

// NewLines reads lines of at most maxBytes, line end not counted.
func NewLines(r io.Reader, maxBytes int) *Lines {
	return &Lines{src: newTextReader(r), maxBytes: maxBytes}
}

func (l *Lines) Place() Place { return Place{Line: l.number} }

// Next returns the next line without its end.
func (l *Lines) Next() ([]byte, error) {
	l.number++
	line, err := l.readLine()
	switch {
	case err == nil:
	case len(line) == 0:
		return nil, err
	case errors.Is(err, ErrIdle):
		return nil, ErrInterrupted
	case !errors.Is(err, io.EOF):
		return nil, err
	case l.RequireEnd:
		return nil, ErrNoLineEnd
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if len(line) > l.maxBytes {
		return nil, ErrTooLong
	}
	return line, nil
}

func (l *Lines) readLine() ([]byte, error) {
	part, err := l.src.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return part, err
	}
	l.long = append(l.long[:0], part...)
	for errors.Is(err, bufio.ErrBufferFull) {
		if len(l.long) > l.maxBytes+len("\r") {
			return nil, ErrTooLong
		}
		part, err = l.src.ReadSlice('\n')
		l.long = append(l.long, part...)
	}
	return l.long, err
}
