package backup

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// Data objects of the log below smallObjectBytes are packed together, and sections are joined up to joinedBytes.
	smallObjectBytes = 1 << 20
	joinedBytes      = 1 << 20
	// archiveEntryBytes bounds, roughly, an entry of the archive. A reader holds maxReadsAhead of them.
	archiveEntryBytes = 1 << 20
	maxPackSections   = 10_000
	offsetsPerItem    = 1000
)

// archiver writes an archive. A data object whose sections are all needed is adopted where it is. From
// any other the needed sections are copied into a pack, a new object, so that the old one can go.
//
// Many entries become one, which bears the after_ms of the first, so a restore may apply a thing at an earlier time than
// before. Only a topic that a hold has kept has such times. Data and trims bear their own time, and are not affected.
// A catalog, a deletion and a fresh copy are, and so their entry begins a new one.
type archiver struct {
	*sieve
	chain  *chain
	dryRun bool

	uploads   *errgroup.Group
	uploading context.Context
	// entry is being filled, and afterMs is that of the entry that is being read.
	entry      *statepb.BackupEntry
	entryBytes int
	afterMs    int64
	// pack is the sections that follow those of entry. Joinable has each partition's last, if that has data.
	pack      []*packed
	joinable  map[partitionKey]*packed
	packBytes int64
	packs     uint64

	ends     ends
	topics   map[string]*pb.CatalogTopic
	gapsSeen int
	copied   int64
}

type packed struct {
	section *statepb.BackupSection
	data    []byte
}

// step is the start of an entry, or one of its pieces with only the sections that are needed.
type step struct {
	entry   link
	isPiece bool
	piece
	// copied is what goes into a pack, and parts its data. It is empty if the object is adopted.
	copied extent
	parts  [][]byte
}

// writeArchive makes the sieve's record name a new archive. It returns how much it has written.
func writeArchive(ctx context.Context, c *chain, s *sieve, cfg PruneConfig) (int64, error) {
	s.record.Archive, s.record.ArchiveEntries, s.record.ArchiveBytes = s.record.GetId(), 0, 0
	a := &archiver{sieve: s, chain: c, dryRun: cfg.DryRun, joinable: map[partitionKey]*packed{}, ends: ends{}, topics: map[string]*pb.CatalogTopic{}}
	a.uploads, a.uploading = errgroup.WithContext(ctx)
	a.uploads.SetLimit(maxUploads)
	err := a.write(cfg.Progress)
	return a.copied, cmp.Or(a.uploads.Wait(), err)
}

func (a *archiver) write(progress func(Progress)) error {
	var read int64
	for s, err := range readAhead(a.uploading, a.steps(a.uploading), func(s *step) int64 { return s.copied.bytes() }, a.load) {
		switch {
		case err != nil:
		case s.isPiece:
			err = a.addPiece(s)
		default:
			read++
			err = a.addEntry(s.entry)
		}
		if err != nil {
			return err
		}
		if progress != nil {
			progress(Progress{Bytes: a.copied, Fraction: float64(read) / float64(a.entries)})
		}
	}
	for _, coordinator := range slices.Sorted(maps.Keys(a.offsets)) {
		for changes := range slices.Chunk(a.liveOffsets(coordinator), offsetsPerItem) {
			offsets := &statepb.BackupOffsets{Coordinator: coordinator, Changes: changes}
			a.open().Offsets = append(a.open().GetOffsets(), offsets)
			a.entryBytes += proto.Size(offsets)
			if err := a.sealIfFull(); err != nil {
				return err
			}
		}
	}
	return a.seal()
}

func (a *archiver) steps(ctx context.Context) iter.Seq2[*step, error] {
	return func(yield func(*step, error) bool) {
		for l, err := range a.chain.entries(ctx) {
			if !yield(&step{entry: l}, err) || err != nil {
				return
			}
			for p := range l.pieces {
				if !yield(a.stepOf(l, p), nil) {
					return
				}
			}
		}
	}
}

func (a *archiver) stepOf(l link, p piece) *step {
	s := &step{isPiece: true, piece: piece{object: p.object}}
	whole := p.extent()
	for i, section := range p.sections {
		if live := a.liveSection(l, p.placeOf(i), section); live != nil {
			s.sections = append(s.sections, live)
		}
	}
	// What an archive has is not copied for being small, or every prune would copy it again.
	if live := s.extent(); len(live.sections) < len(whole.sections) || (l.prefix == logPrefix && whole.bytes() < smallObjectBytes) {
		s.copied = live
	}
	return s
}

func (a *archiver) load(ctx context.Context, s *step) (_ *step, err error) {
	if a.dryRun {
		s.parts = make([][]byte, len(s.copied.sections))
		return s, nil
	}
	s.parts, err = a.chain.readExtent(ctx, s.copied)
	return s, err
}

// addEntry adds all of an entry but its sections and offsets.
func (a *archiver) addEntry(l link) error {
	a.afterMs = l.GetAfterMs()
	head := &statepb.BackupEntry{
		Catalog:   a.liveCatalog(l, a.topics),
		Deletions: slices.DeleteFunc(slices.Clone(l.GetDeletions()), func(d *pb.Deletion) bool { return a.dead[d.GetTopicId()] }),
		BlindSpots: slices.DeleteFunc(l.GetBlindSpots(), func(b *statepb.BlindSpot) bool {
			return a.dead[b.GetTopicId()] || b.GetUntilMs() <= horizonOf(a.record, b.GetTopicId())
		}),
	}
	// A restore reports only the latest.
	for _, gap := range l.GetGaps() {
		if a.gaps-a.gapsSeen <= maxListed {
			head.Gaps = append(head.Gaps, gap)
		}
		a.gapsSeen++
	}
	if head.GetCatalog() != nil || len(head.GetDeletions()) > 0 ||
		slices.ContainsFunc(l.GetSections(), func(s *statepb.BackupSection) bool { return s.GetFresh() && !a.always(s.GetTopicId(), l, 0) }) {
		if err := a.seal(); err != nil {
			return err
		}
	}
	if size := proto.Size(head); size > 0 {
		proto.Merge(a.open(), head)
		a.entryBytes += size
	}
	return nil
}

// open returns the entry that is being filled.
func (a *archiver) open() *statepb.BackupEntry {
	if a.entry == nil {
		a.entry = &statepb.BackupEntry{Run: a.record.GetId(), Number: a.record.GetArchiveEntries(), AfterMs: a.afterMs}
	}
	return a.entry
}

func (a *archiver) addPiece(s *step) error {
	adopted := len(s.copied.sections) == 0 && slices.ContainsFunc(s.sections, hasData)
	if adopted {
		a.closePack()
		a.open().Objects = append(a.open().GetObjects(), s.object)
		a.record.ArchiveBytes += s.extent().bytes()
	}
	for _, section := range s.sections {
		a.open()
		// The sections that were dropped before it must leave no hole.
		if key := keyOf(section); !section.GetFresh() {
			section.FromOffset = a.ends[key]
			section.NextOffset = max(section.GetNextOffset(), a.ends[key])
		}
		a.ends[keyOf(section)] = section.GetNextOffset()
		switch {
		case adopted:
			a.addSection(section)
		case hasData(section):
			a.addToPack(section, s.parts[0])
			s.parts = s.parts[1:]
		default:
			a.pack = append(a.pack, &packed{section: section})
			delete(a.joinable, keyOf(section))
		}
		if a.packBytes >= entryBytes || len(a.pack) >= maxPackSections {
			a.closePack()
		}
	}
	return a.sealIfFull()
}

// addSection is for a section whose data, if it has any, is in the entry's last object.
func (a *archiver) addSection(section *statepb.BackupSection) {
	if hasData(section) {
		section.Object = uint32(len(a.entry.GetObjects()))
	}
	a.entry.Sections = append(a.entry.Sections, section)
	a.entryBytes += proto.Size(section)
}

// addToPack joins sections where it can. Two encoded BackupBatches, back to back, are one with the batches of both.
func (a *archiver) addToPack(section *statepb.BackupSection, data []byte) {
	a.packBytes += int64(section.GetLength())
	p := a.joinable[keyOf(section)]
	if p == nil || p.section.GetLength()+section.GetLength() > joinedBytes {
		p = &packed{section, slices.Clone(data)}
		a.pack, a.joinable[keyOf(section)] = append(a.pack, p), p
		return
	}
	joined := p.section
	joined.NextOffset, joined.Length, joined.FirstMs = section.GetNextOffset(), joined.GetLength()+section.GetLength(), min(joined.GetFirstMs(), section.GetFirstMs())
	joined.Commits, p.data = append(joined.Commits, section.GetCommits()...), append(p.data, data...)
}

// closePack starts the upload of the pack, and moves its sections to the entry.
func (a *archiver) closePack() {
	name := slot{archivePrefix, a.record.GetId(), a.packs}.dataName()
	if a.packBytes > 0 {
		a.entry.Objects = append(a.entry.Objects, name)
		a.packs++
	}
	var parts [][]byte
	var at int64
	for _, p := range a.pack {
		if hasData(p.section) {
			p.section.At, at, parts = at, at+int64(p.section.GetLength()), append(parts, p.data)
			if !a.dryRun {
				p.section.Checksum = checksum(p.data)
			}
		}
		a.addSection(p.section)
	}
	if a.packBytes > 0 {
		a.put(name, a.packBytes, parts...)
	}
	a.pack, a.packBytes = nil, 0
	clear(a.joinable)
}

func (a *archiver) sealIfFull() error {
	if a.entryBytes < archiveEntryBytes {
		return nil
	}
	return a.seal()
}

// seal starts the upload of the entry, if there is one.
func (a *archiver) seal() error {
	if a.entry == nil {
		return nil
	}
	a.closePack()
	framed, err := frame(a.entry)
	if err != nil {
		return err
	}
	a.put(slot{archivePrefix, a.record.GetId(), a.entry.GetNumber()}.entryName(), int64(len(framed)), framed)
	a.record.ArchiveEntries++
	a.entry, a.entryBytes = nil, 0
	return nil
}

func (a *archiver) put(name string, size int64, parts ...[]byte) {
	a.record.ArchiveBytes += size
	a.copied += size
	if a.dryRun {
		return
	}
	a.uploads.Go(func() error {
		return retry(a.uploading, runTimeout, nil, func() error { return a.chain.objects.Put(a.uploading, name, parts...) })
	})
}
