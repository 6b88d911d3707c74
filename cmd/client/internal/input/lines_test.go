package input

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
)

func asUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func readAll(l Splitter) ([]string, error) {
	var lines []string
	for {
		line, err := l.Next()
		if errors.Is(err, io.EOF) {
			return lines, nil
		}
		if err != nil {
			return lines, err
		}
		lines = append(lines, string(line))
	}
}

func TestSavedFormsReadLikeTheCleanFile(t *testing.T) {
	want := []string{"naïve 🦆 \u0a0a", "", strings.Repeat("é", bufferBytes), "last"}
	clean := strings.Join(want, "\n") + "\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":            clean,
		"crlf":             windows,
		"no final newline": strings.TrimSuffix(clean, "\n"),
		"half a crlf":      strings.TrimSuffix(windows, "\n"),
		"utf-8 mark":       "\ufeff" + clean,
		"utf-16le":         asUTF16(windows, binary.LittleEndian),
		"utf-16be":         asUTF16(clean, binary.BigEndian),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			got, err := readAll(NewLines(r, 1<<20))
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%s: got %.40q, %v", name, got, err)
			}
		}
	}
}

func TestOtherBytesAreUnchanged(t *testing.T) {
	want := []string{"\xef\xbb caf\xe9", " \t", "a\rb\x00", "\ufeffnot first"}
	got, err := readAll(NewLines(strings.NewReader(strings.Join(want, "\n")), 100))
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v", got, err)
	}
	for text, want := range map[string]string{"\ufeffcaf\xe9": "caf\xe9", "\xff": "\xff", "\xef\xbb": "\xef\xbb", "é": "é"} {
		if got, err := readAll(NewLines(strings.NewReader(text), 100)); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

type failOnRead struct{ t *testing.T }

func (f failOnRead) Read([]byte) (int, error) {
	f.t.Error("read past the first line, which would block on a pipe")
	return 0, io.EOF
}

func TestALineIsReturnedWithoutWaitingForMore(t *testing.T) {
	for _, text := range []string{"\n", "a\n", "\xff\n", "\x00\n", "\ufeffa\n", asUTF16("\n", binary.LittleEndian)} {
		if _, err := NewLines(io.MultiReader(strings.NewReader(text), failOnRead{t}), 10).Next(); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

type endless struct{ readBytes int }

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'x'
	}
	e.readBytes += len(p)
	return len(p), nil
}

func TestAnEndlessLineIsRefusedSoonAfterTheLimit(t *testing.T) {
	const limit = 1 << 20
	src := &endless{}
	if _, err := NewLines(src, limit).Next(); !errors.Is(err, ErrTooLong) || src.readBytes > limit+2*bufferBytes {
		t.Fatalf("got %v after %d bytes", err, src.readBytes)
	}
}

func TestTheLimitLeavesOutTheLineEnd(t *testing.T) {
	for _, limit := range []int{3, bufferBytes - 1, bufferBytes, 2*bufferBytes - 1} {
		fits := strings.Repeat("x", limit)
		l := NewLines(strings.NewReader(fits+"\r\n"+fits+"x\n"), limit)
		if got, err := readAll(l); len(got) != 1 || !errors.Is(err, ErrTooLong) || l.Place().Line != 2 {
			t.Errorf("limit %d: %d lines, then %v on line %d", limit, len(got), err, l.Place().Line)
		}
	}
}

func TestDamagedInputFailsOnItsLineAndYieldsNoPartOfIt(t *testing.T) {
	good := asUTF16("one\ntw", binary.LittleEndian)
	for name, r := range map[string]io.Reader{
		"odd length":    strings.NewReader(good + "o"),
		"cut surrogate": strings.NewReader(good + "\x00\xd8"),
		"read error":    io.MultiReader(strings.NewReader("one\ntw"), iotest.ErrReader(io.ErrClosedPipe)),
	} {
		l := NewLines(r, 100)
		if got, err := readAll(l); err == nil || l.Place().Line != 2 || !slices.Equal(got, []string{"one"}) {
			t.Errorf("%s: got %q, then %v on line %d", name, got, err, l.Place().Line)
		}
	}
}
