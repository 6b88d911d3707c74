package console

import (
	"encoding/hex"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/batch"
)

// limits bound what is shown of a page's records.
type limits struct{ records, keyBytes, valueBytes, headers, headerBytes int }

var (
	pageLimits   = limits{records: pageRecords, keyBytes: 128, valueBytes: 512, headers: 4, headerBytes: 64}
	singleLimits = limits{records: 1, keyBytes: 16 << 10, valueBytes: 256 << 10, headers: 128, headerBytes: 1 << 10}
)

type record struct {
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

// An excerpt is a copy of the first Shown of so many Bytes. A nil one stands for null, which differs from empty.
type excerpt struct {
	// Text is hexadecimal if Binary is set, which means that the whole is not UTF-8.
	Text   string `json:"text"`
	Binary bool   `json:"binary"`
	Shown  int    `json:"shown"`
	Bytes  int    `json:"bytes"`
}

func (l limits) show(r batch.Record, offset exact, appendTimeMs int64) record {
	shown := record{
		Offset: offset, AppendTimeMs: exact(appendTimeMs), EventTimeMs: exact(r.TimeMs),
		Key: excerptOf(r.Key, l.keyBytes), Value: excerptOf(r.Value, l.valueBytes), HeaderCount: len(r.Headers),
	}
	for _, h := range r.Headers[:min(len(r.Headers), l.headers)] {
		shown.Headers = append(shown.Headers, header{excerptOf([]byte(h.Key), l.headerBytes), excerptOf(h.Value, l.headerBytes)})
	}
	return shown
}

// excerptOf keeps Text within maxBytes, and never splits a character.
func excerptOf(data []byte, maxBytes int) *excerpt {
	if data == nil {
		return nil
	}
	if !utf8.Valid(data) {
		shown := min(len(data), maxBytes/2)
		return &excerpt{hex.EncodeToString(data[:shown]), true, shown, len(data)}
	}
	shown := min(len(data), maxBytes)
	for shown < len(data) && !utf8.RuneStart(data[shown]) {
		shown--
	}
	return &excerpt{string(data[:shown]), false, shown, len(data)}
}
