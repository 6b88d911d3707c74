package recordtext

import (
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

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
