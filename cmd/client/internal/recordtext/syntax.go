package recordtext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// checkSyntax accepts one JSON object, and otherwise tries to name the habit behind the line.
func checkSyntax(line []byte) error {
	const advice = "each line must be one whole JSON object, as jq -c writes them"
	switch {
	case !utf8.Valid(line):
		return errors.New("bad JSON: it is not UTF-8; save the file as UTF-8, and put binary data in value_base64")
	case bytes.HasPrefix(line, []byte("[")):
		return errors.New("bad JSON: this is an array, not an object; put each element on a line of its own with jq -c '.[]'")
	case !bytes.HasPrefix(line, []byte("{")):
		return fmt.Errorf("bad JSON: %.40q is not an object; %s", line, advice)
	case json.Valid(line):
		return nil
	case bytes.Contains(line, []byte("}\r")):
		return errors.New("bad JSON: the lines end in CR alone; save the file with LF or CRLF")
	}
	return fmt.Errorf("bad JSON: %w; %s", json.Unmarshal(line, new(json.RawMessage)), advice)
}

// eachField visits the fields of an object in order, and refuses a repeated one.
// The JSON must be valid, with no space around it. A json.Decoder could do this
// too, but would be most of the cost of producing a record.
func eachField(object []byte, visit func(name string, raw json.RawMessage) error) error {
	if object[0] != '{' {
		return errors.New("not a JSON object")
	}
	seen := map[string]bool{}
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

// escapes matches every escape in a JSON string, and captures half a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// parseBytes returns nil for null, the text of a string, and any other JSON as it was written.
func parseBytes(raw json.RawMessage) ([]byte, error) {
	switch {
	case string(raw) == "null":
		return nil, nil
	case raw[0] != '"':
		return raw, nil
	case !bytes.Contains(raw, []byte(`\`)):
		return raw[1 : len(raw)-1], nil
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		return nil, err
	}
	if strings.ContainsRune(text, utf8.RuneError) {
		for _, m := range escapes.FindAllSubmatch(raw, -1) {
			if m[1] != nil {
				return nil, fmt.Errorf("%s is half of a character; put binary data in a _base64 field", m[1])
			}
		}
	}
	return []byte(text), nil
}
