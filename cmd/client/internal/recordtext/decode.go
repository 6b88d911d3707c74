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

// MaxJSONBytes bounds the text of a record with a payload of that size. At worst
// AppendJSON writes all empty headers, which take 2 bytes stored and 24 written.
func MaxJSONBytes(payloadBytes int) int { return 12*payloadBytes + 64<<10 }

// ParseJSON reads a record from one JSON object, as consume, kcat or rpk prints
// it. Its Partition is client.AnyPartition unless the object names one. It may
// share memory with object.
//
// Whatever encoding/json would drop or repair in silence is an error here:
// unknown and repeated fields, and text that is not Unicode.
func ParseJSON(object []byte) (client.Record, error) {
	if err := checkSyntax(object); err != nil {
		return client.Record{}, err
	}
	object = bytes.TrimSpace(object)
	d := decoder{record: client.Record{Partition: client.AnyPartition}}
	fields := fieldSet{}
	err := eachField(object, fields, d.set)
	if errors.Is(err, errUnknownField) {
		return client.Record{}, fmt.Errorf("%w; a record has key, value, headers and event_time. "+
			"To send your own JSON as values, leave out --input json, or give --input file for one document", err)
	}
	if err != nil {
		return client.Record{}, err
	}
	if err := fields.checkText(object); err != nil {
		return client.Record{}, err
	}
	return d.finish(fields)
}

// decoder gathers the fields of one record.
type decoder struct {
	record client.Record
	body   pair
	// How the time is read depends on fields that may follow it.
	timeField string
	rawTime   json.RawMessage
}

func (d *decoder) set(name string, raw json.RawMessage) (err error) {
	switch name {
	case "headers":
		d.record.Headers, err = parseHeaders(raw)
	case "partition":
		d.record.Partition, err = parsePartition(raw)
	case "event_time", "ts", "timestamp":
		if d.timeField != "" {
			return fmt.Errorf("give %s or %s, not both", d.timeField, name)
		}
		d.timeField, d.rawTime = name, raw
	case "topic", "offset", "append_time", "watermark", "late", "broker", "tstype": // where the record was, not what it is
	case "value_size":
		err = errors.New("rpk's --meta-only leaves out the value; dump the topic without it")
	default:
		err = d.body.set(name, raw)
	}
	return err
}

func (d *decoder) finish(fields fieldSet) (r client.Record, err error) {
	// rpk leaves out the value of a tombstone.
	if !d.body.hasValue && !fields.fromRpk() {
		return r, errors.New(`the record has no "value"; write "value":null if it should have none`)
	}
	r = d.record
	r.Key, r.Value = d.body.key, d.body.value
	switch d.timeField {
	case "event_time":
		r.EventTime, err = parseEventTime(d.rawTime, fields.fromConsume())
	case "ts", "timestamp":
		r.EventTime, err = parseTimestamp(d.rawTime)
	}
	if err != nil {
		return r, fmt.Errorf("field %q: %w", d.timeField, err)
	}
	return r, nil
}

var errUnknownField = errors.New("unknown field")

// pair is the key and value of a record or of a header.
type pair struct {
	key, value []byte
	hasValue   bool
}

func (p *pair) set(name string, raw json.RawMessage) error {
	var field *[]byte
	base, encoded := strings.CutSuffix(name, "_base64")
	switch {
	case base == "key":
		field = &p.key
	case base == "value" || name == "payload":
		field, p.hasValue = &p.value, true
	default:
		return errUnknownField
	}
	data, err := parseBytes(raw)
	switch {
	case err != nil || data == nil:
		return err
	case *field != nil && base == "key":
		return errors.New("give key or key_base64, not both")
	case *field != nil:
		return errors.New("an earlier field has the value too; give that one or this, not both")
	case encoded:
		data, err = base64.StdEncoding.AppendDecode([]byte{}, data)
	}
	*field = data
	return err
}

// parseHeaders reads the list that AppendJSON writes, a flat one, or an object of names and values.
func parseHeaders(raw json.RawMessage) (headers []client.Header, err error) {
	if raw[0] == '{' {
		err = eachField(raw, fieldSet{}, func(name string, raw json.RawMessage) error {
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
	if len(list) > 0 && list[0][0] == '"' {
		return parseFlatHeaders(list)
	}
	for i, object := range list {
		var h pair
		if err = eachField(object, fieldSet{}, h.set); err == nil && h.key == nil {
			err = errors.New("it has no key")
		}
		if err != nil {
			return nil, fmt.Errorf("header %d: %s; %s", i+1, err.Error(), advice)
		}
		headers = append(headers, client.Header{Key: string(h.key), Value: h.value})
	}
	return headers, nil
}

// parseEventTime trusts a dumped time that is too far off for RFC 3339. Typed by
// hand it would be a wrong unit, but a copy must keep even a wrong time.
func parseEventTime(raw json.RawMessage, dumped bool) (time.Time, error) {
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
	if digits, isEpoch := bytes.CutPrefix(text, []byte("@")); isEpoch && dumped {
		if ms, err := strconv.ParseInt(string(digits), 10, 64); err == nil && !fitsRFC3339(time.UnixMilli(ms)) {
			return time.UnixMilli(ms), nil
		}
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
