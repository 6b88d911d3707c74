package recordtext

import (
	"bytes"
	"fmt"
	"strings"
)

const openers, closers = `"'{[(`, `"'}])`

// CutKey splits a line into key and value at the first separator. It refuses a
// line in which that separator is inside a quote or a bracket, where whoever
// wrote it probably meant a later one.
func CutKey(line, separator []byte) (key, value []byte, err error) {
	key, value, found := bytes.Cut(line, separator)
	if !found {
		return nil, nil, fmt.Errorf("there is no %q to end the key in %.40q; check -K", separator, line)
	}
	if opener, inside := enclosing(line, len(key), separator); inside {
		return nil, nil, fmt.Errorf("%.60q is ambiguous: its first %q is inside the open %c, so the key would be %.40q; "+
			"give -K a separator that no key holds, or send the key and value with --input json", line, separator, opener, key)
	}
	return key, value, nil
}

// enclosing returns the quote or bracket that holds the separator at line[cut].
//
// Keys such as O'Brien, 5" and :-( have these characters too. So a key that does
// not begin as quoted text or JSON is ambiguous only if the line has a second
// reading, in which the opener is closed and another separator follows.
func enclosing(line []byte, cut int, separator []byte) (opener byte, inside bool) {
	if !bytes.ContainsAny(line[:cut], openers) {
		return 0, false
	}
	start := cut - len(bytes.TrimLeft(line[:cut], " \t"))
	for i := start; i < cut; i++ {
		if !opensAt(line, i) {
			continue
		}
		end, closed := closerOf(line, i)
		first, last := i == start, i == cut-1
		switch {
		case closed && end < cut+len(separator):
			i = end
		case first && strings.IndexByte(`"{[`, line[i]) >= 0:
			return line[i], closed || !last
		default:
			return line[i], closed && (first || !last) && bytes.Contains(line[end+1:], separator)
		}
	}
	return 0, false
}

// opensAt takes a quote that follows a letter or a digit for an apostrophe or an inch mark.
func opensAt(line []byte, i int) bool {
	if isQuote(line[i]) {
		return i == 0 || !inWord(line[i-1])
	}
	return strings.IndexByte(openers, line[i]) >= 0
}

// closerOf finds what closes the quote or bracket at line[open].
func closerOf(line []byte, open int) (end int, closed bool) {
	opener, depth := line[open], 1
	closer := closers[strings.IndexByte(openers, opener)]
	for i := open + 1; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && isQuote(opener):
			i++
		case c == opener && isQuote(c) && i+1 < len(line) && line[i+1] == c: // as CSV and SQL escape a quote
			i++
		case c == '\'' && i+1 < len(line) && inWord(line[i+1]): // an apostrophe
		case c == closer:
			depth--
			if depth == 0 {
				return i, true
			}
		case c == opener:
			depth++
		case c == '"' && !isQuote(opener) && opensAt(line, i):
			i, closed = closerOf(line, i)
			if !closed {
				return 0, false
			}
		}
	}
	return 0, false
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// inWord takes every byte beyond ASCII for part of a letter.
func inWord(c byte) bool {
	return c >= 0x80 || ('0' <= c && c <= '9') || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
}
