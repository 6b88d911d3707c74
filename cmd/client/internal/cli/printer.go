package cli

import (
	"context"
	"io"
	"sort"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
)

const (
	writeBytes = 64 << 10
	// commitInterval spaces out the commits within a batch, when the output is slow.
	commitInterval = 100 * time.Millisecond
)

// printer writes records, and commits them before or after. A record counts as
// printed only once the output has taken its last byte.
type printer struct {
	out       io.Writer
	encode    recordtext.Encoder
	remaining int64
	// commit is given the front of a batch.
	commit      func(client.Batch) error
	commitFirst bool

	records, outputBytes atomic.Int64
	writeErr             error
	text                 []byte
	ends                 []int // where each record ends in text
}

// print leaves nothing buffered or uncommitted, so a partition can move as soon
// as it returns. It stops early, between writes, when ctx ends or p is finished.
// The error is that of a commit.
func (p *printer) print(ctx context.Context, batch client.Batch) error {
	printed, committed, committedAt := 0, 0, time.Now()
	commitUpTo := func(n int) error {
		if n <= committed {
			return nil
		}
		head, _ := batch.Split(n)
		committed, committedAt = n, time.Now()
		return p.commit(head)
	}
	for printed < len(batch.Records) && !p.finished() && ctx.Err() == nil {
		p.encodeSome(batch.Records[printed:])
		due := committed
		if p.commitFirst {
			due = printed + len(p.ends)
		} else if time.Since(committedAt) >= commitInterval {
			due = printed
		}
		if err := commitUpTo(due); err != nil {
			return err
		}
		printed += p.write()
	}
	return commitUpTo(printed)
}

func (p *printer) finished() bool { return p.remaining == 0 || p.writeErr != nil }

// encodeSome prepares one write.
func (p *printer) encodeSome(records []client.Record) {
	p.text, p.ends = p.text[:0], p.ends[:0]
	for i := 0; i < len(records) && int64(i) < p.remaining && len(p.text) < writeBytes; i++ {
		p.text = p.encode(p.text, &records[i])
		p.ends = append(p.ends, len(p.text))
	}
}

// write returns how many records it wrote in full.
func (p *printer) write() int {
	n, err := p.out.Write(p.text)
	whole := sort.SearchInts(p.ends, n+1)
	p.remaining -= int64(whole)
	p.records.Add(int64(whole))
	p.outputBytes.Add(int64(n))
	p.writeErr = err
	return whole
}
