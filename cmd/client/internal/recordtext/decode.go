package recordtext

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

// MaxJSONBytes bounds the line that AppendJSON writes for a payload. At worst
// it is all empty headers, which take 2 bytes stored and 24 written.
func MaxJSONBytes(payloadBytes int) int { return 12*payloadBytes + 64<<10 }

// ParseJSON reads a record from one JSON object. Its Partition is
// client.AnyPartition unless the object names one. It may share memory with line.
//
// Whatever encoding/json would drop or repair in silence is an error here:
// unknown and repeated fields, and text that is not Unicode.
func ParseJSON(line []byte) (client.Record, error) {
	line = bytes.TrimSpace(line)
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
		case "topic", "offset", "append_time", "watermark", "late": // where the record was, not what it is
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
	if string(raw) == "[]" {
		return nil, nil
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
	if raw[0] != '"' {
		return time.Time{}, fmt.Errorf(`%.40s has no unit; write a string: RFC 3339, or "@" and epoch milliseconds`, raw)
	}
	text, err := parseBytes(raw)
	if err != nil {
		return time.Time{}, err
	}
	t, err := time.Parse(time.RFC3339, string(text))
	if err != nil {
		t, err = position.ParseTime(string(text), time.Now())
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
