package console

import (
	"bytes"
	"encoding/hex"
	"unicode/utf8"
)

// limits bound what is shown of a page's records.
type limits struct{ records, keyBytes, valueBytes, headers, headerBytes int }

var (
	pageLimits   = limits{records: pageRecords, keyBytes: 128, valueBytes: 512, headers: 4, headerBytes: 64}
	singleLimits = limits{records: 1, keyBytes: 16 << 10, valueBytes: 256 << 10, headers: 128, headerBytes: 1 << 10}
)

type record struct {
	Partition    int32    `json:"partition"`
	Offset       exact    `json:"offset"`
	AppendTimeMs exact    `json:"appendTimeMs"`
	EventTimeMs  exact    `json:"eventTimeMs"`
	Key          *excerpt `json:"key"`
	Value        *excerpt `json:"value"`
	Headers      []header `json:"headers"`
	HeaderCount  int      `json:"headerCount"`
}

type header struct {
	Name  *excerpt `json:"name"`
	Value *excerpt `json:"value"`
}

// An excerpt is a copy of Shown of so many Bytes, after the first Skipped. A nil one stands for null, which differs from empty.
type excerpt struct {
	// Text is hexadecimal if Binary is set, which means that the whole is not UTF-8.
	Text    string `json:"text"`
	Binary  bool   `json:"binary"`
	Shown   int    `json:"shown"`
	Bytes   int    `json:"bytes"`
	Skipped int    `json:"skipped,omitzero"`
}

// show cuts a long key or value around the text that was searched for, if it is there.
func (l limits) show(r stored, sought []byte) record {
	shown := record{
		Partition: r.partition, Offset: exact(r.offset), AppendTimeMs: exact(r.appendTimeMs), EventTimeMs: exact(r.TimeMs),
		Key: excerptOf(r.Key, sought, l.keyBytes), Value: excerptOf(r.Value, sought, l.valueBytes), HeaderCount: r.Headers.Len(),
	}
	for name, value := range r.Headers.All() {
		if len(shown.Headers) == l.headers {
			break
		}
		shown.Headers = append(shown.Headers, header{excerptOf(name, sought, l.headerBytes), excerptOf(value, sought, l.headerBytes)})
	}
	return shown
}

// excerptOf keeps Text within maxBytes, and never splits a character.
func excerptOf(data, sought []byte, maxBytes int) *excerpt {
	if data == nil {
		return nil
	}
	binary, from := !utf8.Valid(data), 0
	if binary {
		maxBytes /= 2
	}
	if at := bytes.Index(data, sought); at >= 0 && at+len(sought) > maxBytes {
		from = max(at-maxBytes/8, 0)
	}
	to := min(from+maxBytes, len(data))
	if binary {
		return &excerpt{hex.EncodeToString(data[from:to]), true, to - from, len(data), from}
	}
	from, to = runeStart(data, from), runeStart(data, to)
	return &excerpt{string(data[from:to]), false, to - from, len(data), from}
}

func runeStart(text []byte, i int) int {
	for i < len(text) && !utf8.RuneStart(text[i]) {
		i--
	}
	return i
}
