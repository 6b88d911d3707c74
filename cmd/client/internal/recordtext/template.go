package recordtext

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millpond-log/millpond/client"
)

// Verbs lists what a template can hold.
const Verbs = `%v or %s value, %k key, %h headers, %t topic, %p partition, %o offset, ` +
	`%e event time, %T the same in epoch milliseconds, %a append time, %w watermark, %l whether it is late, %% a percent sign`

var verbs = map[rune]Encoder{
	'v': func(dst []byte, r *client.Record) []byte { return append(dst, r.Value...) },
	's': func(dst []byte, r *client.Record) []byte { return append(dst, r.Value...) },
	'k': func(dst []byte, r *client.Record) []byte { return append(dst, r.Key...) },
	'h': appendHeaders,
	't': func(dst []byte, r *client.Record) []byte { return append(dst, r.Topic...) },
	'p': func(dst []byte, r *client.Record) []byte { return strconv.AppendInt(dst, int64(r.Partition), 10) },
	'o': func(dst []byte, r *client.Record) []byte { return strconv.AppendInt(dst, r.Offset, 10) },
	'e': func(dst []byte, r *client.Record) []byte { return AppendTime(dst, r.EventTime) },
	'T': func(dst []byte, r *client.Record) []byte { return strconv.AppendInt(dst, r.EventTime.UnixMilli(), 10) },
	'a': func(dst []byte, r *client.Record) []byte { return AppendTime(dst, r.AppendTime) },
	'w': appendWatermark,
	'l': appendLate,
	'%': literal("%"),
}

// ParseTemplate compiles text that holds Verbs and backslash escapes.
func ParseTemplate(template string) (Encoder, error) {
	if !strings.Contains(template, "%") {
		return nil, errors.New("it prints no part of the record; use " + Verbs)
	}
	var parts []Encoder
	for rest := template; rest != ""; {
		text, after, found := strings.Cut(rest, "%")
		parts = append(parts, literal(Unescape(text)))
		if !found {
			break
		}
		verb, size := utf8.DecodeRuneInString(after)
		if verbs[verb] == nil {
			return nil, fmt.Errorf("%q means nothing; use %s", "%"+after[:size], Verbs)
		}
		parts, rest = append(parts, verbs[verb]), after[size:]
	}
	return func(dst []byte, r *client.Record) []byte {
		for _, part := range parts {
			dst = part(dst, r)
		}
		return dst
	}, nil
}

// Unescape replaces \n, \r, \t, \0 and \\, which are awkward to type in a
// shell. Any other backslash stands for itself.
func Unescape(text string) string {
	return strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\0`, "\x00", `\\`, `\`).Replace(text)
}

func literal(text string) Encoder {
	return func(dst []byte, _ *client.Record) []byte { return append(dst, text...) }
}

func appendHeaders(dst []byte, r *client.Record) []byte {
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, h.Key...), '='), h.Value...)
	}
	return dst
}
