package backup

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

// VerifyConfig says what to verify.
type VerifyConfig struct {
	// From is the backup's URL.
	From string
	// Progress, if set, is called one call at a time, and must be quick.
	Progress func(Progress)
}

// VerifyResult is what a verification has found.
type VerifyResult struct {
	// Status has the problems.
	Status
	// Objects is how many were read and found whole, and Batches how many record batches those hold.
	Objects, Batches int64
}

// Verify reads every byte of a backup. It checks each checksum, down to that of each record batch, and that no
// part of any partition's copy is absent. It goes on past damage, and then returns what it found and [ErrDamaged].
// It needs no cluster, changes nothing, and is safe beside a run and a prune.
func Verify(ctx context.Context, cfg VerifyConfig) (VerifyResult, error) {
	objects, err := openStore(cfg.From)
	if err != nil {
		return VerifyResult{}, err
	}
	defer objects.Close()
	return verify(ctx, objects, cfg.Progress)
}

func verify(ctx context.Context, objects objectstore.Store, progress func(Progress)) (VerifyResult, error) {
	return withView(ctx, objects, func(v view) (VerifyResult, error) {
		f := &verifier{inventory: newInventory(v), progress: progress, ends: ends{}}
		if err := f.note(f.checkChain(ctx)); err != nil {
			return VerifyResult{}, err
		}
		if err := f.checkRoots(ctx); err != nil {
			return VerifyResult{}, err
		}
		result := VerifyResult{f.status(), f.objectCount, f.batches}
		if f.count == 0 {
			return result, v.checkComplete()
		}
		return result, f.err(objects)
	})
}

type verifier struct {
	inventory
	progress func(Progress)
	// ends is nil from the first entry that is lost or out of place.
	ends                            ends
	objectCount, batches, readBytes int64
}

// checked is an entry, or one of its data objects, with the batches that this was found to hold.
type checked struct {
	entry link
	extent
	batches int64
}

func (f *verifier) checkChain(ctx context.Context) error {
	c, err := openWhole(ctx, f.view)
	if err != nil {
		return err
	}
	for item, err := range readAhead(ctx, c.checklist(ctx), (*checked).bytes, c.checkData) {
		switch {
		case err != nil:
			if item == nil {
				f.ends = nil
			}
			if err := f.note(err); err != nil || f.overflow() {
				return err
			}
			continue
		case item.object == "":
			f.checkEntry(item.entry)
		}
		f.objectCount, f.batches, f.readBytes = f.objectCount+1, f.batches+item.batches, f.readBytes+item.bytes()
		if f.progress != nil {
			f.progress(Progress{Bytes: f.readBytes, Fraction: min(1, float64(f.readBytes+1)/float64(f.bytes()+1))})
		}
	}
	cursors := ends{}
	for _, cursor := range f.head.GetCursors() {
		cursors[partitionKey{cursor.GetTopicId(), cursor.GetPartition()}] = cursor.GetNextOffset()
	}
	if f.ends != nil && !maps.Equal(f.ends, cursors) {
		return errDamaged(f.objects, runsPrefix+f.head.GetRun(), "says that partitions end where the entries do not")
	}
	return nil
}

// checklist yields each entry, and then its data objects.
func (c *chain) checklist(ctx context.Context) iter.Seq2[*checked, error] {
	return func(yield func(*checked, error) bool) {
		for l, err := range c.readEach(ctx, c.slots) {
			if !yield(&checked{entry: l}, err) {
				return
			}
			if err != nil {
				continue
			}
			for p := range l.pieces {
				if p.object != "" && !yield(&checked{extent: p.extent()}, nil) {
					return
				}
			}
		}
	}
}

// checkData reads an object whole, so that bytes beyond its sections show too.
func (c *chain) checkData(ctx context.Context, item *checked) (*checked, error) {
	if item.object == "" {
		return item, nil
	}
	var data []byte
	if err := retry(ctx, readTimeout, nil, func() (err error) {
		data, err = c.objects.Get(ctx, item.object, int(min(item.bytes(), maxFrameBytes)))
		return err
	}); err != nil {
		return item, readError(c.objects, item.object, err)
	}
	if int64(len(data)) != item.bytes() {
		return item, errDamaged(c.objects, item.object, hasWrongLength)
	}
	parts, err := c.split(item.extent, data)
	if err != nil {
		return item, err
	}
	sections, err := c.decode(item.extent, parts)
	if err != nil {
		return item, err
	}
	for i, batches := range sections {
		s := item.sections[i]
		end := s.GetFromOffset()
		for _, b := range batches {
			header, err := batch.VerifiedHeader(b.GetData())
			if err != nil {
				return item, errDamaged(c.objects, item.object, fmt.Sprintf("has a damaged batch for offset %d, in the section at byte %d: %v", b.GetOffset(), s.GetAt(), err))
			}
			end = endOf(b, header)
		}
		if end != s.GetNextOffset() {
			return item, errDamaged(c.objects, item.object, fmt.Sprintf("has other offsets than its entry says, in the section at byte %d", s.GetAt()))
		}
		item.batches += int64(len(batches))
	}
	return item, nil
}

func (f *verifier) checkEntry(l link) {
	f.readBytes += l.framedBytes()
	if l.prefix == logPrefix {
		f.tally = tallied(f.tally, l.BackupEntry)
	}
	if f.ends != nil && !f.ends.follow(l) {
		f.add(Problem{l.entryName(), doesNotFollow})
		f.ends = nil
	}
}

// checkRoots reads the heads, records and claims. No restore needs the earlier ones, so one that is gone is no problem.
func (f *verifier) checkRoots(ctx context.Context) error {
	var names []string
	for _, prefix := range []string{runsPrefix, prunesPrefix} {
		if err := eachName(ctx, f.objects, prefix, "", func(name string) bool {
			names = append(names, name)
			return true
		}); err != nil {
			return err
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !rootName.MatchString(name) })
	for _, err := range readSmall(ctx, slices.Values(names), func(ctx context.Context, name string) (struct{}, error) {
		return struct{}{}, readFrame(ctx, f.objects, name, new(emptypb.Empty))
	}) {
		switch {
		case err == nil:
			f.objectCount++
		case isGone(err):
		case f.note(err) != nil:
			return err
		}
	}
	return nil
}
