package backup

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

const (
	maxReadsAhead = 16
	maxBytesAhead = 24 << 20
)

// chain is the entries that a restore may need.
type chain struct {
	objects objectstore.Store
	// head is the latest.
	head *statepb.BackupHead
	// reachMs is the time that is restored, and what batches have been late by.
	reachMs int64
	// stretches are oldest first.
	stretches []stretch
}

// stretch is the entries that one run wrote: from first, up to end.
type stretch struct {
	run        string
	first, end uint64
}

// openChain ends the chain with the earliest run that reached a time, so that damage to later ones does
// not matter. From there it follows the runs back by their entries, so that no earlier head is needed.
func openChain(ctx context.Context, objects objectstore.Store, head *statepb.BackupHead, timeMs int64) (*chain, error) {
	c := &chain{objects: objects, head: head, reachMs: timeMs + head.GetLateMs()}
	// A parent sorts before its child. Following any other could go round for ever.
	for head.GetParent() != "" && head.GetParent() < head.GetRun() {
		parent, err := readHeadOf(ctx, objects, head.GetParent())
		if err != nil || parent.GetRestorableMs() < c.reachMs || parent.GetEntries() != head.GetInherited() {
			break
		}
		head = parent
	}
	c.stretches = []stretch{{head.GetRun(), head.GetInherited(), head.GetEntries()}}
	for run, end := head.GetParent(), head.GetInherited(); end > 0; {
		last, err := c.read(ctx, stretch{run, end - 1, end})
		if err != nil {
			return nil, err
		}
		c.stretches = append(c.stretches, stretch{run, last.GetInherited(), end})
		run, end = last.GetParent(), last.GetInherited()
	}
	slices.Reverse(c.stretches)
	return c, nil
}

// read returns the first entry of a stretch.
func (c *chain) read(ctx context.Context, s stretch) (*statepb.BackupEntry, error) {
	entry, name := new(statepb.BackupEntry), entryName(s.run, s.first)
	if err := readFrame(ctx, c.objects, name, entry); err != nil {
		return nil, err
	}
	if entry.GetRun() != s.run || entry.GetNumber() != s.first || entry.GetInherited() > s.first {
		return nil, errDamaged(c.objects, name, "is another entry")
	}
	return entry, nil
}

// entries yields them in order.
func (c *chain) entries(ctx context.Context) iter.Seq2[*statepb.BackupEntry, error] {
	places := func(yield func(stretch, error) bool) {
		for _, s := range c.stretches {
			for ; s.first < s.end; s.first++ {
				if !yield(s, nil) {
					return
				}
			}
		}
	}
	return func(yield func(*statepb.BackupEntry, error) bool) {
		for entry, err := range readAhead(ctx, places, func(stretch) int64 { return 0 }, c.read) {
			if (err == nil && entry.GetAfterMs() >= c.reachMs) || !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// readAhead loads several things at once, within bounds, and yields them in order.
func readAhead[In, Out any](ctx context.Context, inputs iter.Seq2[In, error], bytesOf func(In) int64, load func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	type loading struct {
		bytes int64
		done  chan struct{}
		out   Out
		err   error
	}
	return func(yield func(Out, error) bool) {
		var loaders sync.WaitGroup
		defer loaders.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var window []*loading
		var bytes int64
		yieldFirst := func() bool {
			l := window[0]
			window, bytes = slices.Delete(window, 0, 1), bytes-l.bytes
			<-l.done
			return yield(l.out, l.err) && l.err == nil
		}
		for in, err := range inputs {
			l := &loading{done: make(chan struct{}), err: err}
			if err == nil {
				l.bytes = bytesOf(in)
			}
			for len(window) >= maxReadsAhead || (len(window) > 0 && bytes+l.bytes > maxBytesAhead) {
				if !yieldFirst() {
					return
				}
			}
			window, bytes = append(window, l), bytes+l.bytes
			loaders.Go(func() {
				defer close(l.done)
				if l.err == nil {
					l.out, l.err = load(ctx, in)
				}
			})
		}
		for len(window) > 0 {
			if !yieldFirst() {
				return
			}
		}
	}
}
