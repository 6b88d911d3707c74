// Package input reads lines from text as people save it: with LF or CRLF, a
// UTF-8 or UTF-16 byte-order mark, and with or without a final newline.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

const bufferBytes = 64 << 10

// ErrTooLong means that a line is longer than the reader's limit.
var ErrTooLong = errors.New("the line is too long")

// Lines splits a stream into lines. It never waits for more input than the
// line it returns, so it can follow a pipe or a terminal.
type Lines struct {
	src      *bufio.Reader
	maxBytes int
	sniffed  bool
	number   int64
	long     []byte // holds a line that does not fit src's buffer
}

// NewLines reads lines of at most maxBytes, line end not counted.
func NewLines(r io.Reader, maxBytes int) *Lines {
	return &Lines{src: bufio.NewReaderSize(&stickyError{r: r}, bufferBytes), maxBytes: maxBytes}
}

// Number is the line, from 1, that the last Next returned or failed on.
func (l *Lines) Number() int64 { return l.number }

// Next returns the next line without its end, or io.EOF. The bytes are valid
// until the next call. Do not call it again after an error.
func (l *Lines) Next() ([]byte, error) {
	l.number++
	if !l.sniffed {
		l.sniffed = true
		if err := l.sniffEncoding(); err != nil {
			return nil, err
		}
	}
	line, err := l.readLine()
	if errors.Is(err, io.EOF) && len(line) == 0 {
		l.number--
		return nil, io.EOF
	}
	if errors.Is(err, ErrIdle) && len(line) > 0 {
		return nil, ErrInterrupted
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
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

func (l *Lines) sniffEncoding() error {
	switch {
	case l.skipPrefix("\xff\xfe\x00\x00"), l.skipPrefix("\x00\x00\xfe\xff"):
		return errors.New("the input is UTF-32; save it as UTF-8")
	case l.skipPrefix("\xff\xfe"):
		l.src = bufio.NewReaderSize(&utf16Reader{src: l.src}, bufferBytes)
	case l.skipPrefix("\xfe\xff"):
		l.src = bufio.NewReaderSize(&utf16Reader{src: l.src, bigEndian: true}, bufferBytes)
	default:
		l.skipPrefix("\xef\xbb\xbf")
	}
	return nil
}

// skipPrefix looks ahead one byte at a time, so that a first line shorter than
// the prefix is not held back.
func (l *Lines) skipPrefix(prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if got, _ := l.src.Peek(n); string(got) != prefix[:n] {
			return false
		}
	}
	_, err := l.src.Discard(len(prefix))
	return err == nil
}

// stickyError repeats the first error. Peek forgets errors, and a terminal
// reports its end only once.
type stickyError struct {
	r   io.Reader
	err error
}

func (s *stickyError) Read(p []byte) (n int, err error) {
	if s.err != nil {
		return 0, s.err
	}
	n, s.err = s.r.Read(p)
	return n, s.err
}
