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
	minWriteBytes = 64 << 10
	maxWriteBytes = 1 << 20
)

// printer writes records. A record counts as printed only once the output has taken its last byte.
type printer struct {
	out       io.Writer
	encode    recordtext.Encoder
	remaining int64
	// beforeWrite commits the front of a batch, up to the end of the next write.
	beforeWrite func(client.Batch) error
	// printed is given the front of a batch that is printed: at its end, and on the way if the output is slow.
	printed func(front client.Batch, final bool) error
	// pipe, if it is set, is out, and bytes count only once its reader has them.
	pipe *pipe

	records, outputBytes atomic.Int64
	writeErr             error
	text                 []byte
	writeBytes           int

	// These describe the batch in hand.
	ends         []int // where each record that has been encoded ends in the output
	writtenBytes int
	reported     int // how many records have been given to printed
	reportedAt   time.Time
}

// print returns when the output has taken the batch, so a partition can move as soon as that is
// committed. It stops early, between writes, when ctx ends or p is finished. The error is that of a hook.
func (p *printer) print(ctx context.Context, batch client.Batch) error {
	p.ends, p.writtenBytes, p.reported, p.reportedAt = p.ends[:0], 0, 0, time.Now()
	for len(p.ends) < len(batch.Records) && !p.finished() && ctx.Err() == nil {
		if err := p.reportIfSlow(batch); err != nil {
			return err
		}
		written := len(p.ends)
		p.encodeSome(batch.Records[written:])
		if p.beforeWrite == nil {
			p.write(written)
		} else if err := p.commitAndWrite(batch, written); err != nil {
			return err
		}
	}
	if p.pipe != nil {
		for err := range p.pipe.drain(ctx) {
			if err != nil {
				p.writeErr = err
			} else if err := p.reportIfSlow(batch); err != nil {
				return err
			}
		}
	}
	return p.report(batch, true)
}

// commitAndWrite sizes the next write too. A crash loses one write, so they are small unless the
// output is quicker than the commits, which would then be what keeps the command from catching up.
func (p *printer) commitAndWrite(batch client.Batch, after int) error {
	front, _ := batch.Split(len(p.ends))
	began := time.Now()
	if err := p.beforeWrite(front); err != nil {
		return err
	}
	committed := time.Now()
	p.write(after)
	if time.Since(committed) < committed.Sub(began) {
		p.writeBytes = min(max(p.writeBytes, 2*len(p.text)), maxWriteBytes)
	} else {
		p.writeBytes /= 2
	}
	return nil
}

func (p *printer) finished() bool { return p.remaining == 0 || p.writeErr != nil }

func (p *printer) reportIfSlow(batch client.Batch) error {
	if time.Since(p.reportedAt) < commitInterval {
		return nil
	}
	return p.report(batch, false)
}

func (p *printer) report(batch client.Batch, final bool) error {
	takenBytes := p.writtenBytes
	if p.pipe != nil {
		takenBytes -= p.pipe.unreadBytes()
	}
	taken := p.recordsIn(takenBytes)
	if p.printed == nil || taken <= p.reported {
		return nil
	}
	front, _ := batch.Split(taken)
	p.reported, p.reportedAt = taken, time.Now()
	return p.printed(front, final)
}

// recordsIn returns how many records lie whole in the first bytes of the batch's output.
func (p *printer) recordsIn(bytes int) int { return sort.SearchInts(p.ends, bytes+1) }

// encodeSome prepares one write.
func (p *printer) encodeSome(records []client.Record) {
	p.text = p.text[:0]
	for i := 0; i < len(records) && int64(i) < p.remaining && len(p.text) < max(p.writeBytes, minWriteBytes); i++ {
		p.text = p.encode(p.text, &records[i])
		p.ends = append(p.ends, p.writtenBytes+len(p.text))
	}
}

// write sends the text that follows so many records of the batch.
func (p *printer) write(after int) {
	n, err := p.out.Write(p.text)
	p.writtenBytes += n
	p.writeErr = err
	whole := int64(p.recordsIn(p.writtenBytes) - after)
	p.remaining -= whole
	p.records.Add(whole)
	p.outputBytes.Add(int64(n))
	if p.pipe != nil {
		p.pipe.wrote(n)
	}
}
