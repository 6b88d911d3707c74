package backup

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

const (
	maxReadsAhead = 16
	maxBytesAhead = 24 << 20
)

// chain is the entries that a restore may need: those of the archive, and then those that it has not replaced.
type chain struct {
	view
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

// openChain ends the chain with the earliest run that reached a time, so that damage to later ones does not matter.
func openChain(ctx context.Context, v view, timeMs int64) (*chain, error) {
	head, reachMs := v.head, timeMs+v.head.GetLateMs()
	// A parent sorts before its child. Following any other could go round for ever.
	for head.GetParent() != "" && head.GetParent() < head.GetRun() && head.GetInherited() >= v.replaced() {
		parent, err := readHeadOf(ctx, v.objects, head.GetParent())
		if err != nil || parent.GetRestorableMs() < reachMs || parent.GetEntries() != head.GetInherited() {
			break
		}
		head = parent
	}
	c := &chain{view: v, reachMs: reachMs}
	return c, c.trace(ctx, head)
}

// openWhole returns the chain up to the latest head.
func openWhole(ctx context.Context, v view) (*chain, error) {
	c := &chain{view: v, reachMs: math.MaxInt64}
	return c, c.trace(ctx, v.head)
}

// trace follows the runs back from a head, as far as the archive.
func (c *chain) trace(ctx context.Context, head *statepb.BackupHead) error {
	// The chain's entries before end are still to be found. The last of them is run's.
	run, end := head.GetRun(), head.GetEntries()
	parent, first := head.GetParent(), head.GetInherited()
	if first >= end {
		run = parent // the head's own run has written none
	}
	for end > c.replaced() {
		if run != head.GetRun() || first >= end {
			var err error
			if parent, first, err = c.originOf(ctx, run, end); err != nil {
				return err
			}
		}
		c.stretches = append(c.stretches, stretch{run, max(first, c.replaced()), end})
		if first >= c.replaced() {
			run = parent
		}
		end = max(first, c.replaced())
	}
	slices.Reverse(c.stretches)
	if c.replaced() > 0 && (end != c.replaced() || run != c.prune.GetLastRun()) {
		return errDamaged(c.objects, runsPrefix+head.GetRun(), "does not continue what was pruned: a later head is missing, or a run of 0.1.0 took over during the prune")
	}
	return nil
}

// originOf returns where a run took over. Its last entry says so, which spares its head. The head says so too, if that entry is damaged.
func (c *chain) originOf(ctx context.Context, run string, end uint64) (parent string, inherited uint64, _ error) {
	last, err := c.read(ctx, slot{logPrefix, run, end - 1})
	if errors.Is(err, ErrDamaged) {
		if head, headErr := readHeadOf(ctx, c.objects, run); headErr == nil && head.GetInherited() < end {
			return head.GetParent(), head.GetInherited(), nil
		}
	}
	return last.GetParent(), last.GetInherited(), err
}

// link is an entry of a chain.
type link struct {
	*statepb.BackupEntry
	slot
	// index rises along the chain.
	index uint64
}

func (l link) framedBytes() int64 { return frameBytes + int64(proto.Size(l.BackupEntry)) }

func (c *chain) read(ctx context.Context, at slot) (link, error) {
	l := link{new(statepb.BackupEntry), at, at.number}
	if at.prefix == logPrefix {
		l.index += c.prune.GetArchiveEntries()
	}
	if err := readFrame(ctx, c.objects, at.entryName(), l.BackupEntry); err != nil {
		return l, err
	}
	if l.GetRun() != at.owner || l.GetNumber() != at.number || l.GetInherited() > at.number {
		return l, errDamaged(c.objects, at.entryName(), "is another entry")
	}
	if slices.ContainsFunc(l.GetSections(), func(s *statepb.BackupSection) bool { return int(s.GetObject()) > len(l.GetObjects()) }) {
		return l, errDamaged(c.objects, at.entryName(), "has a section in an object that it does not name")
	}
	return l, nil
}

func (c *chain) archiveSlots(yield func(slot) bool) {
	for number := range c.prune.GetArchiveEntries() {
		if !yield(slot{archivePrefix, c.prune.GetArchive(), number}) {
			return
		}
	}
}

func (c *chain) logSlots(yield func(slot) bool) {
	for _, s := range c.stretches {
		for number := s.first; number < s.end; number++ {
			if !yield(slot{logPrefix, s.run, number}) {
				return
			}
		}
	}
}

func (c *chain) slots(yield func(slot) bool) {
	for _, slots := range []iter.Seq[slot]{c.archiveSlots, c.logSlots} {
		for s := range slots {
			if !yield(s) {
				return
			}
		}
	}
}

// readEach yields entries in order. It goes on after damage, for as long as its caller does.
func (c *chain) readEach(ctx context.Context, slots iter.Seq[slot]) iter.Seq2[link, error] {
	return readSmall(ctx, slots, c.read)
}

// cut ends the chain before an entry.
func (c *chain) cut(end uint64) {
	for i := range c.stretches {
		c.stretches[i].end = min(c.stretches[i].end, end)
	}
}

// entries yields those within reach in order, up to the first error.
func (c *chain) entries(ctx context.Context) iter.Seq2[link, error] {
	return func(yield func(link, error) bool) {
		for l, err := range c.readEach(ctx, c.slots) {
			if (err == nil && l.GetAfterMs() >= c.reachMs) || !yield(l, err) || err != nil {
				return
			}
		}
	}
}

// readSmall is readAhead for things whose size does not count.
func readSmall[In, Out any](ctx context.Context, inputs iter.Seq[In], load func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	faultless := func(yield func(In, error) bool) {
		inputs(func(in In) bool { return yield(in, nil) })
	}
	return readAhead(ctx, faultless, func(In) int64 { return 0 }, load)
}

// readAhead loads several things at once, within bounds, and yields them in order. Any error but damage ends it.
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
			return yield(l.out, l.err) && (l.err == nil || errors.Is(l.err, ErrDamaged))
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
