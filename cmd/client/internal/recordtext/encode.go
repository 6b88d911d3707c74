// Package recordtext converts records to and from the text that consume prints
// and produce reads.
package recordtext

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// Encoder appends the text of a record to dst.
type Encoder func(dst []byte, r *client.Record) []byte

// AppendValue writes the value and a newline.
func AppendValue(dst []byte, r *client.Record) []byte {
	return append(append(dst, r.Value...), '\n')
}

// AppendJSON writes one line from which ParseJSON recovers the record.
func AppendJSON(dst []byte, r *client.Record) []byte {
	return append(appendOpenJSON(dst, r), "}\n"...)
}

// appendOpenJSON leaves the object open for more fields.
func appendOpenJSON(dst []byte, r *client.Record) []byte {
	dst = appendString(append(dst, `{"topic":`...), []byte(r.Topic))
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = appendPair(append(dst, ','), r.Key, r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(appendPair(append(dst, '{'), []byte(h.Key), h.Value), '}')
	}
	dst = AppendTime(append(dst, `],"event_time":"`...), r.EventTime)
	dst = AppendTime(append(dst, `","append_time":"`...), r.AppendTime)
	return append(dst, '"')
}

func appendPair(dst, key, value []byte) []byte {
	return appendField(append(appendField(dst, "key", key), ','), "value", value)
}

func appendField(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case data == nil:
		return append(dst, `":null`...)
	case utf8.Valid(data):
		return appendString(append(dst, `":`...), data)
	default:
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
	}
}

// appendString quotes valid UTF-8. It also escapes the three characters beyond
// ASCII at which some tools split lines.
func appendString(dst, text []byte) []byte {
	dst = append(dst, '"')
	plain := 0 // text[plain:i] needs no escape and has yet to be copied
	for i, c := range string(text) {
		if c >= ' ' && c != '"' && c != '\\' && c != '\u0085' && c != '\u2028' && c != '\u2029' {
			continue
		}
		dst = append(dst, text[plain:i]...)
		plain = i + utf8.RuneLen(c)
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', byte(c))
		case '\n':
			dst = append(dst, `\n`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = fmt.Appendf(dst, `\u%04x`, c)
		}
	}
	return append(append(dst, text[plain:]...), '"')
}

// AppendTime writes RFC 3339, or epoch milliseconds for a year that RFC 3339 cannot hold.
func AppendTime(dst []byte, t time.Time) []byte {
	if !fitsRFC3339(t) {
		return strconv.AppendInt(append(dst, '@'), t.UnixMilli(), 10)
	}
	return t.UTC().AppendFormat(dst, "2006-01-02T15:04:05.000Z")
}

func fitsRFC3339(t time.Time) bool {
	year := t.UTC().Year()
	return 0 <= year && year <= 9999
}

// InWindows shows encode each record with its watermark rounded down to a window,
// so that a record is late only if its window has closed. The result is for one goroutine.
func InWindows(encode Encoder, window time.Duration) Encoder {
	var rounded client.Record
	return func(dst []byte, r *client.Record) []byte {
		rounded = *r
		rounded.Watermark = watermark.Time(watermark.Floor(watermark.Millis(r.Watermark), window))
		return encode(dst, &rounded)
	}
}

// AppendWatermarkedValue writes the watermark, "late" or "on-time", and the value, with tabs between.
func AppendWatermarkedValue(dst []byte, r *client.Record) []byte {
	verdict := "\ton-time\t"
	if late(r) {
		verdict = "\tlate\t"
	}
	return AppendValue(append(appendWatermark(dst, r), verdict...), r)
}

// AppendWatermarkedJSON is AppendJSON with the fields watermark and late.
func AppendWatermarkedJSON(dst []byte, r *client.Record) []byte {
	dst = append(appendOpenJSON(dst, r), `,"watermark":`...)
	if r.Watermark.IsZero() {
		dst = append(dst, "null"...)
	} else {
		dst = append(AppendTime(append(dst, '"'), r.Watermark), '"')
	}
	return append(appendLate(append(dst, `,"late":`...), r), "}\n"...)
}

func appendWatermark(dst []byte, r *client.Record) []byte {
	if r.Watermark.IsZero() {
		return append(dst, '-')
	}
	return AppendTime(dst, r.Watermark)
}

func appendLate(dst []byte, r *client.Record) []byte { return strconv.AppendBool(dst, late(r)) }

func late(r *client.Record) bool { return !r.Watermark.IsZero() && r.EventTime.Before(r.Watermark) }
