package cli

import (
	"context"
	"io"
	"sort"
	"sync/atomic"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
)

const writeBytes = 64 << 10

// printer writes records and tells how far it got. A record counts as printed
// only once the output has taken its last byte.
type printer struct {
	out       io.Writer
	encode    recordtext.Encoder
	remaining int64
	// printed is given the offset that follows the printed records of a partition.
	printed func(client.GroupOffset)

	records, outputBytes atomic.Int64
	text                 []byte
	ends                 []int // where each record ends in text
}

// print leaves nothing buffered. It stops early, between records, when ctx ends.
func (p *printer) print(ctx context.Context, batch client.Batch) error {
	for rest := batch.Records; len(rest) > 0 && p.remaining > 0 && ctx.Err() == nil; {
		whole, err := p.writeSome(rest[:min(int64(len(rest)), p.remaining)])
		if whole > 0 {
			next := batch.Next
			if rest = rest[whole:]; len(rest) > 0 {
				next.Offset = rest[0].Offset
			}
			p.remaining -= int64(whole)
			p.records.Add(int64(whole))
			p.printed(next)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeSome makes one write, and returns how many records it wrote in full.
func (p *printer) writeSome(records []client.Record) (int, error) {
	p.text, p.ends = p.text[:0], p.ends[:0]
	for i := 0; i < len(records) && len(p.text) < writeBytes; i++ {
		p.text = p.encode(p.text, &records[i])
		p.ends = append(p.ends, len(p.text))
	}
	n, err := p.out.Write(p.text)
	p.outputBytes.Add(int64(n))
	return sort.SearchInts(p.ends, n+1), err
}
