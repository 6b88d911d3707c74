package backup

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	entryBytes = 8 << 20
	maxUploads = 3
	// A long copy saves its place this often.
	commitInterval = 2 * time.Second
	// A run goes on under a new name after this many entries. That bounds a folder, and what a lost head takes with it.
	runEntries = 10_000
	// maxListed is how many gaps, blind spots and deletions a head lists.
	maxListed = 100
)

// writer adds entries to a backup. Its head is ahead of the stored one by the entry
// that is being filled and those that are being uploaded. After a failure it only fails.
type writer struct {
	objects      objectstore.Store
	retryTimeout time.Duration
	logger       *slog.Logger

	mu          sync.Mutex
	head        *statepb.BackupHead
	entry       *statepb.BackupEntry
	data        [][]byte
	dataBytes   int64
	indexBytes  int // roughly
	uploads     *errgroup.Group
	uploading   context.Context
	committedAt time.Time
	newGaps     int64
	err         error
}

// takeOver makes the writer the backup's latest run, unless accept refuses the head that it would go on from.
//
// The run before may store one more head after this one has read it, and the entries that only that head counts are
// then left out of the chain. A prune must not replace those. So the head is read again after the claim is stored:
// a prune that has not seen the claim has not seen more entries than are taken over here.
func (w *writer) takeOver(ctx context.Context, accept func(*statepb.BackupHead) error) error {
	read := func() error {
		v, err := withView(ctx, w.objects, func(v view) (view, error) { return v, nil })
		if errors.Is(err, ErrNoBackup) {
			v.head, err = new(statepb.BackupHead), nil
		}
		if err != nil {
			return err
		}
		w.head = v.head
		w.head.Pruned = v.replaced() > 0
		return accept(w.head)
	}
	if err := read(); err != nil {
		return err
	}
	later, err := listRoots(ctx, w.objects, runsPrefix, w.head.GetRun())
	if err != nil {
		return err
	}
	run := idAfter(max(w.head.GetRun(), later.latest()))
	claim := runsPrefix + run + claimSuffix
	if err := putFrame(ctx, w.objects, claim, &statepb.BackupClaim{Run: w.head.GetRun(), Entries: w.head.GetEntries()}); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	if err := w.begin(ctx, run); err != nil {
		return err
	}
	_ = w.objects.Delete(ctx, claim) // A run needs no right to delete. A prune removes what it leaves.
	return nil
}

// begin goes on from the head under a new name.
func (w *writer) begin(ctx context.Context, run string) error {
	head := w.head
	if head.GetEntries() > head.GetInherited() {
		head.Parent, head.Inherited = head.GetRun(), head.GetEntries()
	}
	head.Run = run
	w.entry = new(statepb.BackupEntry)
	return w.putHead(ctx)
}

func (w *writer) put(ctx context.Context, name string, parts ...[]byte) error {
	return retry(ctx, w.retryTimeout, w.warnOfRetry, func() error { return w.objects.Put(ctx, name, parts...) })
}

func (w *writer) warnOfRetry(err error) {
	w.logger.Warn("cannot write to the backup; trying again", "error", err)
}

func (w *writer) putHead(ctx context.Context) error {
	var later roots
	name := runsPrefix + w.head.GetRun()
	if err := retry(ctx, w.retryTimeout, w.warnOfRetry, func() (err error) {
		later, err = listRoots(ctx, w.objects, runsPrefix, w.head.GetRun())
		return err
	}); err != nil {
		return err
	} else if later.latest() != "" {
		return fmt.Errorf("%w at %s", ErrTakenOver, w.objects)
	}
	framed, err := frame(w.head)
	if err != nil {
		return err
	}
	w.committedAt = time.Now()
	return w.put(ctx, name, framed)
}

// update changes the head and the entry together, so that any stored head matches its entries.
func (w *writer) update(ctx context.Context, change func()) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	change()
	if w.dataBytes+int64(w.indexBytes) < entryBytes {
		return nil
	}
	if w.err = w.seal(ctx); w.err == nil && (time.Since(w.committedAt) >= commitInterval || w.uploading.Err() != nil) {
		w.err = w.flush(ctx)
	}
	return w.err
}

// addSection is for a change. Batches is an encoded BackupBatches, or nil.
func (w *writer) addSection(section *statepb.BackupSection, batches []byte) {
	if len(batches) > 0 {
		section.At, section.Length = w.dataBytes, int32(len(batches))
		w.data, w.dataBytes = append(w.data, batches), w.dataBytes+int64(len(batches))
	}
	w.entry.Sections, w.indexBytes = append(w.entry.Sections, section), w.indexBytes+proto.Size(section)
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// addGap is for a change.
func (w *writer) addGap(gap *statepb.BackupGap) {
	w.entry.Gaps = append(w.entry.Gaps, gap)
	w.head.Gaps, w.head.GapCount = appendListed(w.head.GetGaps(), gap), w.head.GetGapCount()+1
	if w.head.GetRestorableMs() > 0 {
		w.newGaps++
	}
	w.logger.Warn("gap: " + gapOf(gap).String())
}

// addBlindSpot is for a change. Times that are already settled stay restorable.
func (w *writer) addBlindSpot(spot *statepb.BlindSpot) {
	spot.AfterMs = max(spot.GetAfterMs(), w.head.GetSettledMs())
	if spot.GetUntilMs() <= spot.GetAfterMs()+1 {
		return
	}
	w.entry.BlindSpots = append(w.entry.BlindSpots, spot)
	w.head.BlindUntilMs = max(w.head.GetBlindUntilMs(), spot.GetUntilMs())
	if w.head.GetRestorableMs() > 0 { // before that, it only decides where the range begins
		w.head.BlindSpots, w.head.BlindSpotCount = appendListed(w.head.GetBlindSpots(), spot), w.head.GetBlindSpotCount()+1
	}
}

func appendListed[T *statepb.BackupGap | *statepb.BlindSpot | *pb.Deletion](list []T, item T) []T {
	return append(slices.Delete(list, 0, max(0, len(list)+1-maxListed)), item)
}

// seal starts the upload of the entry, unless it is empty.
func (w *writer) seal(ctx context.Context) error {
	if proto.Size(w.entry) == 0 {
		return nil
	}
	h, entry, data := w.head, w.entry, w.data
	entry.Run, entry.Number, entry.Parent, entry.Inherited, entry.AfterMs = h.GetRun(), h.GetEntries(), h.GetParent(), h.GetInherited(), h.GetSettledMs()
	framed, err := frame(entry)
	if err != nil {
		return err
	}
	h.Tally = tallied(h.GetTally(), entry)
	h.Entries, h.Bytes = h.GetEntries()+1, h.GetBytes()+w.dataBytes+int64(len(framed))
	w.entry, w.data, w.dataBytes, w.indexBytes = new(statepb.BackupEntry), nil, 0, 0
	if w.uploads == nil {
		w.uploads, w.uploading = errgroup.WithContext(ctx)
		w.uploads.SetLimit(maxUploads)
	}
	uploading, at := w.uploading, slot{logPrefix, entry.GetRun(), entry.GetNumber()}
	w.uploads.Go(func() error {
		if len(data) > 0 {
			if err := w.put(uploading, at.dataName(), data...); err != nil {
				return err
			}
		}
		return w.put(uploading, at.entryName(), framed)
	})
	return nil
}

// wait returns once no upload is under way.
func (w *writer) wait() (err error) {
	if w.uploads != nil {
		err, w.uploads = w.uploads.Wait(), nil
	}
	return err
}

// flush stores the head, after all that it counts. The entry must be empty.
func (w *writer) flush(ctx context.Context) error {
	if err := w.wait(); err != nil {
		return err
	}
	if err := w.putHead(ctx); err != nil || w.head.GetEntries()-w.head.GetInherited() < runEntries {
		return err
	}
	return w.begin(ctx, nextName(w.head.GetRun()))
}

// commit stores everything so far, with a last change to the head.
func (w *writer) commit(ctx context.Context, change func()) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = w.seal(ctx)
	}
	if w.err == nil {
		change()
		w.err = w.flush(ctx)
	}
	return w.err
}
