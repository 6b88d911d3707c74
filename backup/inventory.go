package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

const maxProblems = 100_000

// problems collects damage, so that a check can go on past it.
type problems struct {
	listed []Problem
	count  int64
}

func (p *problems) add(problem Problem) {
	if p.count < maxListed {
		p.listed = append(p.listed, problem)
	}
	p.count++
}

// overflow reports whether it is time to stop looking. A head can claim any number of entries.
func (p *problems) overflow() bool { return p.count >= maxProblems }

// note keeps an error that is damage, and returns any other.
func (p *problems) note(err error) error {
	if d, ok := errors.AsType[damage](err); ok {
		p.add(d.Problem)
		return nil
	}
	return err
}

func (p *problems) err(objects objectstore.Store) error {
	if p.count == 0 {
		return nil
	}
	err := errDamaged(objects, p.listed[0].Object, p.listed[0].Fault)
	if p.count > 1 {
		err = fmt.Errorf("%w, the first of %d problems", err, p.count)
	}
	return err
}

// tallied returns a tally with one more entry, if that is the one that comes next. It may change the tally.
func tallied(tally *statepb.BackupTally, entry *statepb.BackupEntry) *statepb.BackupTally {
	if tally.GetEntries() != entry.GetNumber() {
		return tally
	}
	if tally == nil {
		tally = new(statepb.BackupTally)
	}
	tally.Entries++
	if slices.ContainsFunc(entry.GetSections(), hasData) {
		tally.DataObjects++
	}
	for _, d := range entry.GetDeletions() {
		tally.Deletions = appendListed(tally.GetDeletions(), d)
	}
	return tally
}

// inventory is what a check has found of a backup.
type inventory struct {
	view
	problems
	tally *statepb.BackupTally
}

// newInventory starts from the longest tally that is stored.
func newInventory(v view) inventory {
	tally := v.head.GetTally()
	if tally.GetEntries() < v.replaced() {
		tally = v.prune.GetReplaced()
	}
	return inventory{view: v, tally: proto.CloneOf(tally)}
}

func (i inventory) status() Status {
	s := statusOf(i.view, i.tally)
	s.Problems, s.ProblemCount = i.listed, i.count
	return s
}

// takeInventory compares a listing with the chain. Its error is ErrDamaged if it has found problems.
//
// A chain can have millions of entries, so it reads few: the archive's, and those that no tally
// covers. Only if the data objects are fewer than tallied does it read the entries that have none.
func takeInventory(ctx context.Context, v view) (inventory, error) {
	found := newInventory(v)
	c, err := openWhole(ctx, v)
	if err == nil {
		err = found.compare(ctx, c)
	}
	if err := found.note(err); err != nil {
		return inventory{}, err
	}
	return found, found.err(v.objects)
}

func (i *inventory) compare(ctx context.Context, c *chain) error {
	archived, err := c.archivedData(ctx, &i.problems)
	if err != nil {
		return err
	}
	present, err := c.list(ctx, func(name string) { delete(archived, name) })
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(archived)) {
		i.add(Problem{name, isMissing})
	}

	talliedEntries := i.tally.GetEntries()
	talliedData, _ := slices.BinarySearch(present.data, talliedEntries)
	agrees := uint64(talliedData) == i.tally.GetDataObjects()-c.prune.GetReplaced().GetDataObjects()
	var unknown []slot
	for at := range c.logSlots {
		switch {
		case i.overflow():
			return nil
		case !present.entries.has(at.number):
			i.add(Problem{at.entryName(), isMissing})
		case at.number >= talliedEntries || (!agrees && !present.data.has(at.number)):
			unknown = append(unknown, at)
		}
	}
	for l, err := range c.readEach(ctx, slices.Values(unknown)) {
		if err != nil {
			if err := i.note(err); err != nil {
				return err
			}
			continue
		}
		i.tally = tallied(i.tally, l.BackupEntry)
		if slices.ContainsFunc(l.GetSections(), hasData) && !present.data.has(l.number) {
			i.add(Problem{l.dataName(), isMissing})
		}
	}
	return nil
}

// archivedData returns the names of the data objects that the archive needs.
func (c *chain) archivedData(ctx context.Context, found *problems) (map[string]bool, error) {
	names := map[string]bool{}
	for l, err := range c.readEach(ctx, c.archiveSlots) {
		if err := found.note(err); err != nil || found.overflow() {
			return nil, err
		}
		for _, name := range l.GetObjects() {
			names[name] = true
		}
	}
	return names, nil
}

// numbers are sorted.
type numbers []uint64

func (n numbers) has(number uint64) bool {
	_, found := slices.BinarySearch(n, number)
	return found
}

// listing is the objects that are there, of the entries that the archive has not replaced.
type listing struct{ entries, data numbers }

// list also passes each name of the log and of the archives to seen.
func (c *chain) list(ctx context.Context, seen func(name string)) (present listing, _ error) {
	byRun := map[string]stretch{}
	for _, s := range c.stretches {
		byRun[s.run] = s
	}
	for _, prefix := range []string{archivePrefix, logPrefix} {
		if err := eachName(ctx, c.objects, prefix, "", func(name string) bool {
			seen(name)
			at, isData, _ := slotOf(name)
			switch s := byRun[at.owner]; {
			case at.prefix != logPrefix || at.number < s.first || at.number >= s.end:
			case isData:
				present.data = append(present.data, at.number)
			default:
				present.entries = append(present.entries, at.number)
			}
			return true
		}); err != nil {
			return present, err
		}
	}
	slices.Sort(present.entries)
	slices.Sort(present.data)
	return present, nil
}
