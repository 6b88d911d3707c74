package recordtext

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/position"
)

// MaxJSONBytes bounds the line that AppendJSON writes for a payload. At worst
// it is all empty headers, which take 2 bytes stored and 24 written.
func MaxJSONBytes(payloadBytes int) int { return 12*payloadBytes + 64<<10 }

// ParseJSON reads a record from one JSON object. Its Partition is
// client.AnyPartition unless the object names one.
//
// Whatever encoding/json would drop or repair in silence is an error here:
// unknown and repeated fields, and text that is not Unicode.
func ParseJSON(line []byte) (client.Record, error) {
	if err := checkSyntax(line); err != nil {
		return client.Record{}, err
	}
	r := client.Record{Partition: client.AnyPartition}
	var body pair
	err := eachField(line, func(name string, raw json.RawMessage) (err error) {
		switch name {
		case "headers":
			r.Headers, err = parseHeaders(raw)
		case "event_time":
			r.EventTime, err = parseEventTime(raw)
		case "partition":
			r.Partition, err = parsePartition(raw)
		case "topic", "offset", "append_time": // where the record was, not what it is
		default:
			err = body.set(name, raw)
		}
		return err
	})
	switch {
	case errors.Is(err, errUnknownField):
		err = fmt.Errorf("%w; a record has key, value, headers and event_time. To send whole lines as values, leave out --input json", err)
	case err == nil && !body.hasValue:
		err = errors.New(`the record has no "value"; write "value":null if it should have none`)
	}
	r.Key, r.Value = body.key, body.value
	return r, err
}

func checkSyntax(line []byte) error {
	const advice = "each line must be one whole JSON object, as jq -c writes them"
	if !utf8.Valid(line) {
		return errors.New("bad JSON: it is not UTF-8; save the file as UTF-8, and put binary data in value_base64")
	}
	if !json.Valid(line) {
		return fmt.Errorf("bad JSON: %w; %s", json.Unmarshal(line, new(json.RawMessage)), advice)
	}
	if bytes.TrimSpace(line)[0] != '{' {
		return errors.New("the JSON is not an object; " + advice)
	}
	return nil
}

// eachField visits the fields of a valid object in order, and refuses a repeated one.
func eachField(object []byte, visit func(name string, raw json.RawMessage) error) error {
	d := json.NewDecoder(bytes.NewReader(object))
	if open, _ := d.Token(); open != json.Delim('{') {
		return errors.New("not a JSON object")
	}
	seen := map[string]bool{}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if seen[name] {
			return fmt.Errorf("field %.80q appears twice", name)
		}
		seen[name] = true
		var raw json.RawMessage
		if err = d.Decode(&raw); err == nil {
			err = visit(name, raw)
		}
		if err != nil {
			return fmt.Errorf("field %.80q: %w", name, err)
		}
	}
	return nil
}

var errUnknownField = errors.New("unknown field")

// pair is the key and value of a record or of a header.
type pair struct {
	key, value []byte
	hasValue   bool
}

func (p *pair) set(name string, raw json.RawMessage) error {
	base, encoded := strings.CutSuffix(name, "_base64")
	field := &p.key
	if base == "value" {
		field, p.hasValue = &p.value, true
	} else if base != "key" {
		return errUnknownField
	}
	data, err := parseBytes(raw)
	switch {
	case err != nil || data == nil:
		return err
	case *field != nil:
		return fmt.Errorf("give %s or %[1]s_base64, not both", base)
	case encoded:
		data, err = base64.StdEncoding.AppendDecode([]byte{}, data)
	}
	*field = data
	return err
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

// parseHeaders reads the list that AppendJSON writes, or an object of names and values.
func parseHeaders(raw json.RawMessage) (headers []client.Header, err error) {
	if raw[0] == '{' {
		err = eachField(raw, func(name string, raw json.RawMessage) error {
			value, err := parseBytes(raw)
			headers = append(headers, client.Header{Key: name, Value: value})
			return err
		})
		return headers, err
	}
	const advice = `write [{"key":"name","value":"text"}] or {"name":"text"}`
	var list []json.RawMessage
	if json.Unmarshal(raw, &list) != nil {
		return nil, errors.New(advice)
	}
	for i, object := range list {
		var h pair
		if err = eachField(object, h.set); err == nil && h.key == nil {
			err = errors.New("it has no key")
		}
		if err != nil {
			return nil, fmt.Errorf("header %d: %s; %s", i+1, err.Error(), advice)
		}
		headers = append(headers, client.Header{Key: string(h.key), Value: h.value})
	}
	return headers, nil
}

func parseEventTime(raw json.RawMessage) (time.Time, error) {
	if string(raw) == "null" {
		return time.Time{}, nil
	}
	var text string
	if json.Unmarshal(raw, &text) != nil {
		return time.Time{}, fmt.Errorf(`%.40s has no unit; write a string: RFC 3339, or "@" and epoch milliseconds`, raw)
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = position.ParseTime(text, time.Now())
	}
	if t.IsZero() {
		t = t.Add(time.Nanosecond) // the same millisecond, but not taken for "now"
	}
	return t, err
}

func parsePartition(raw json.RawMessage) (int32, error) {
	if string(raw) == "null" {
		return client.AnyPartition, nil
	}
	n, err := strconv.ParseUint(string(raw), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.40s is not a partition number", raw)
	}
	return int32(n), nil
}
