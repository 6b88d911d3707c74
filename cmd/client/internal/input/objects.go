package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// Objects is a Splitter of JSON objects that follow one another or are the
// elements of arrays, however they are spread over lines. It holds one object at
// a time, and leaves checking its syntax to the caller. A blank line between
// objects comes as an empty text.
//
// A json.Decoder would bound neither an object's size nor name its line.
type Objects struct {
	src      *bufio.Reader
	maxBytes int
	object   []byte

	expect        expectation
	place         Place
	line, records int64
	// What the current line has held so far.
	lineHasText, lineHasRecord bool
}

// expectation is what may come next, outside any object.
type expectation int

const (
	objectOrArray expectation = iota
	firstElementOrEnd
	element
	commaOrEnd
)

// NewObjects reads objects of at most maxBytes.
func NewObjects(r io.Reader, maxBytes int) *Objects {
	return &Objects{src: newTextReader(r), maxBytes: maxBytes, line: 1}
}

func (o *Objects) Place() Place { return o.place }

func (o *Objects) Next() ([]byte, error) {
	for {
		o.place = Place{Line: o.line}
		if o.expect != objectOrArray || o.lineHasRecord {
			o.place.Record = o.records + 1
		}
		c, _, err := o.src.ReadRune()
		switch {
		case err != nil && o.expect != objectOrArray:
			return nil, cutShort(err, "an array")
		case err != nil:
			return nil, err
		case c == ' ' || c == '\t' || c == '\r' || c == '\ufeff': // files joined with cat have marks in the middle
			continue
		case c == '\n':
			blank := !o.lineHasText
			o.line, o.lineHasText, o.lineHasRecord = o.line+1, false, false
			if blank {
				return nil, nil
			}
			continue
		case c == '{' && o.expect != commaOrEnd:
			return o.readObject()
		case c == '[' && o.expect == objectOrArray:
			o.expect = firstElementOrEnd
		case c == ',' && o.expect == commaOrEnd:
			o.expect = element
		case c == ']' && (o.expect == firstElementOrEnd || o.expect == commaOrEnd):
			o.expect = objectOrArray
		default:
			return nil, o.unexpected()
		}
		o.lineHasText = true
	}
}

// readObject reads what follows an opening brace.
func (o *Objects) readObject() ([]byte, error) {
	o.object = append(o.object[:0], '{')
	scan := objectScanner{depth: 1, last: '{'}
	for done := false; !done; {
		if _, err := o.src.Peek(1); err != nil {
			return nil, cutShort(err, "this object")
		}
		var n int
		chunk := o.buffered()
		n, done = scan.advance(chunk)
		if len(o.object)+n > o.maxBytes {
			return nil, ErrTooLong
		}
		o.object = append(o.object, chunk[:n]...)
		_, _ = o.src.Discard(n) // they are buffered
	}
	o.records++
	o.line += int64(bytes.Count(o.object, []byte("\n")))
	o.lineHasText, o.lineHasRecord = true, true
	if o.expect != objectOrArray {
		o.expect = commaOrEnd
	}
	return o.object, nil
}

func (o *Objects) buffered() []byte {
	data, _ := o.src.Peek(o.src.Buffered())
	return data
}

// unexpected quotes the line from the rune that was just read.
func (o *Objects) unexpected() error {
	_ = o.src.UnreadRune()
	text, _, _ := bytes.Cut(o.buffered(), []byte("\n"))
	if o.expect == commaOrEnd {
		return fmt.Errorf("bad JSON: the array needs a comma or its closing bracket before %.40q", bytes.TrimSpace(text))
	}
	return fmt.Errorf(`bad JSON: %.40q is not an object, such as {"value":"text"}`, bytes.TrimSpace(text))
}

func cutShort(err error, what string) error {
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("bad JSON: the input ends inside %s, so it may have been cut short", what)
	case errors.Is(err, ErrIdle):
		return ErrInterrupted
	}
	return err
}

// objectScanner finds where an object ends. It also stops at the first sign that
// the object was left open, or a torn line would swallow those that follow it.
type objectScanner struct {
	depth             int
	inString, escaped bool
	last              byte // outside strings, and not a space
}

// advance returns how much of chunk belongs to the object, and whether that is the last of it.
func (s *objectScanner) advance(chunk []byte) (n int, done bool) {
	for i, c := range chunk {
		switch {
		case s.inString && c == '\n':
			return i + 1, true
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped, s.inString = c == '\\', c != '"'
		case c > ' ':
			if s.endsAt(c) {
				return i + 1, true
			}
			s.last = c
		}
	}
	return len(chunk), false
}

func (s *objectScanner) endsAt(c byte) bool {
	switch c {
	case '"':
		s.inString = true
	case '{', '[':
		s.depth++
		valueMayFollow := s.last == ':' || s.last == '[' || (s.last == ',' && s.depth > 2)
		return !valueMayFollow
	case '}', ']':
		s.depth--
	}
	return s.depth == 0
}
