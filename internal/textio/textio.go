// Package textio reads text as people save it, and finds what they meant by a mistyped word.
// A UTF-8 byte-order mark is dropped, and UTF-16 with a mark becomes UTF-8. All other bytes are unchanged.
package textio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errTornCharacter = errors.New("the input ends in the middle of a UTF-16 character")

// NewReader decodes r. It repeats the first error of r without reading again,
// which matters on a terminal, where the end is reported only once.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, &streaming{Transformer: unicode.BOMOverride(transform.Nop)})
}

// ReadFile decodes a file of at most maxBytes of text.
func ReadFile(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(NewReader(file), int64(maxBytes)+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%q: %w", path, err)
	case len(text) > maxBytes:
		return nil, fmt.Errorf("%q is over %d bytes", path, maxBytes)
	}
	return text, nil
}

// streaming decides when the decoder is told that the input has ended.
//
// BOMOverride waits for three bytes or the end, so it would hold back "y\n" from
// a terminal or a pipe. No mark has an ASCII byte, so one is as good as the end.
// Once it has begun it is never told, or it would pad half a character to U+FFFD.
type streaming struct {
	transform.Transformer
	begun bool
}

func (s *streaming) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	short := !s.begun && len(src) < len("\ufeff")
	nDst, nSrc, err = s.Transformer.Transform(dst, src, short && (atEOF || hasASCII(src)))
	s.begun = s.begun || nSrc > 0
	if atEOF && errors.Is(err, transform.ErrShortSrc) {
		err = errTornCharacter
	}
	return nDst, nSrc, err
}

func hasASCII(text []byte) bool {
	return slices.ContainsFunc(text, func(b byte) bool { return b < utf8.RuneSelf })
}
