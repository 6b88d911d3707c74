package recordtext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// checkSyntax accepts any JSON, and otherwise quotes what leads up to the fault,
// which may be lines after the start of the object.
func checkSyntax(text []byte) error {
	if json.Valid(text) {
		return nil
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		text = text[:syntax.Offset]
	}
	return fmt.Errorf("bad JSON: %w, at the end of %q", err, text[max(0, len(text)-40):])
}

// eachField visits the fields of an object in order, adds them to seen, and refuses a repeated one.
// The JSON must be valid, with no space around it. A json.Decoder could do this
// too, but would be most of the cost of producing a record.
func eachField(object []byte, seen fieldSet, visit func(name string, raw json.RawMessage) error) error {
	if object[0] != '{' {
		return errors.New("not a JSON object")
	}
	for rest := bytes.TrimSpace(object[1 : len(object)-1]); len(rest) > 0; {
		var quoted, raw []byte
		quoted, rest = cutValue(rest)
		raw, rest = cutValue(rest)
		text, err := parseBytes(quoted)
		if err != nil {
			return err
		}
		name := string(text)
		if seen[name] {
			return fmt.Errorf("field %.80q appears twice", name)
		}
		seen[name] = true
		if err := visit(name, raw); err != nil {
			return fmt.Errorf("field %.80q: %w", name, err)
		}
	}
	return nil
}

// cutValue splits valid JSON at the first colon or comma outside any string or bracket.
func cutValue(text []byte) (value, rest []byte) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case depth == 0 && (c == ':' || c == ','):
			return bytes.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return bytes.TrimSpace(text), nil
}

// parseBytes returns nil for null, the bytes of a string, and any other JSON as
// it was written. JSON that is spread over lines loses its spaces, so that
// indenting a file does not change the records in it.
func parseBytes(raw json.RawMessage) ([]byte, error) {
	switch {
	case string(raw) == "null":
		return nil, nil
	case raw[0] == '"':
		return unescape(raw[1 : len(raw)-1])
	case bytes.Contains(raw, []byte("\n")):
		var compact bytes.Buffer
		err := json.Compact(&compact, raw)
		return compact.Bytes(), err
	}
	return raw, nil
}

// unescape decodes the inside of a valid JSON string. Unlike encoding/json it
// keeps bytes that are not UTF-8, and refuses half of a surrogate pair.
func unescape(text []byte) ([]byte, error) {
	const letters, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	if !bytes.Contains(text, []byte(`\`)) {
		return text, nil
	}
	out := make([]byte, 0, len(text))
	for {
		plain, rest, found := bytes.Cut(text, []byte(`\`))
		out = append(out, plain...)
		if !found {
			return out, nil
		}
		if rest[0] != 'u' {
			out, text = append(out, meanings[strings.IndexByte(letters, rest[0])]), rest[1:]
			continue
		}
		r, size := hexRune(rest[1:]), len("u0000")
		if utf16.IsSurrogate(r) {
			var low rune
			if second, paired := bytes.CutPrefix(rest[size:], []byte(`\u`)); paired {
				low = hexRune(second)
			}
			r, size = utf16.DecodeRune(r, low), len(`ud800\udc00`)
			if r == utf8.RuneError {
				return nil, fmt.Errorf(`\%.5s is half of a character; put binary data in a _base64 field`, rest)
			}
		}
		out, text = utf8.AppendRune(out, r), rest[size:]
	}
}

// hexRune reads the four digits of a valid \u escape.
func hexRune(digits []byte) rune {
	n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(n)
}
