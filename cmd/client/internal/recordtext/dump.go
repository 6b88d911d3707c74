package recordtext

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

// This file holds what is particular to the dumps of consume --json, kcat -J and rpk topic consume.

// fieldSet is the fields that an object has, which tell the tool that wrote it.
type fieldSet map[string]bool

func (f fieldSet) fromConsume() bool { return f["append_time"] }
func (f fieldSet) fromKcat() bool    { return f["payload"] && f["offset"] }
func (f fieldSet) fromRpk() bool     { return f["timestamp"] && f["offset"] && f["topic"] }

// checkText refuses an object whose strings may not be what was meant.
func (f fieldSet) checkText(object []byte) error {
	switch {
	case f.fromKcat():
		// It copies the bytes of a binary record into the string, and loses none.
	case !utf8.Valid(object):
		return errors.New("bad JSON: it is not UTF-8; save the file as UTF-8, and put binary data in value_base64")
	case f.fromRpk() && hasReplacementEscape(object):
		return errors.New(`rpk wrote \ufffd in place of bytes that are not UTF-8, so this record is damaged; dump the topic with kcat -J`)
	}
	return nil
}

// hasReplacementEscape tells damage from a real U+FFFD, which rpk does not escape.
func hasReplacementEscape(object []byte) bool {
	escape := []byte(`\ufffd`)
	return bytes.Contains(object, escape) && bytes.Contains(bytes.ReplaceAll(object, []byte(`\\`), []byte("_")), escape)
}

// parseTimestamp reads a Kafka timestamp: epoch milliseconds, or -1 for none.
func parseTimestamp(raw json.RawMessage) (time.Time, error) {
	switch {
	case string(raw) == "-1":
		return time.Time{}, nil
	case raw[0] == '"' || string(raw) == "null":
		return parseEventTime(raw, false)
	}
	return position.ParseTime("@"+string(raw), time.Now())
}

// parseFlatHeaders reads kcat's list, in which names and values alternate.
func parseFlatHeaders(list []json.RawMessage) (headers []client.Header, err error) {
	if len(list)%2 != 0 {
		return nil, errors.New("the last header has a name and no value")
	}
	for i := 0; i < len(list); i += 2 {
		if list[i][0] != '"' {
			return nil, errors.New("a header's name must be a string")
		}
		name, nameErr := parseBytes(list[i])
		value, valueErr := parseBytes(list[i+1])
		if err := errors.Join(nameErr, valueErr); err != nil {
			return nil, err
		}
		headers = append(headers, client.Header{Key: string(name), Value: value})
	}
	return headers, nil
}
