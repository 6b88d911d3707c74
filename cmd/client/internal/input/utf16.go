package input

import (
	"bufio"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

var errBadUTF16 = errors.New("the input starts with a UTF-16 byte-order mark but is not valid UTF-16; save it as UTF-8")

// utf16Reader turns UTF-16 into UTF-8. Unlike the usual decoders it fails on
// damage rather than put U+FFFD into a record.
type utf16Reader struct {
	src       *bufio.Reader
	bigEndian bool
	pending   []byte // the rest of a character that did not fit the last Read
	scratch   [utf8.UTFMax]byte
}

// Read stops at a newline, since the next character may be long in coming.
func (u *utf16Reader) Read(p []byte) (int, error) {
	n := 0
	for n < len(p) && (n == 0 || p[n-1] != '\n') {
		if len(u.pending) == 0 {
			r, err := u.character()
			if err != nil {
				return n, err
			}
			u.pending = utf8.AppendRune(u.scratch[:0], r)
		}
		copied := copy(p[n:], u.pending)
		u.pending = u.pending[copied:]
		n += copied
	}
	return n, nil
}

func (u *utf16Reader) character() (rune, error) {
	first, err := u.unit()
	if err != nil || !utf16.IsSurrogate(first) {
		return first, err
	}
	second, err := u.unit()
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	r := utf16.DecodeRune(first, second)
	if r == utf8.RuneError {
		return 0, errBadUTF16
	}
	return r, nil
}

func (u *utf16Reader) unit() (rune, error) {
	a, err := u.src.ReadByte()
	if err != nil {
		return 0, err
	}
	b, err := u.src.ReadByte()
	if errors.Is(err, io.EOF) {
		return 0, errBadUTF16
	}
	if u.bigEndian {
		a, b = b, a
	}
	return rune(a) | rune(b)<<8, err
}
