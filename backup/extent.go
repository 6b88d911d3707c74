package backup

import (
	"context"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/format/statepb"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// piece is adjacent sections of an entry whose data, if they have any, is in one object.
type piece struct {
	// object is empty if none has data.
	object   string
	sections []*statepb.BackupSection
	// first is where the first section is in the chain.
	first place
}

func (p piece) placeOf(i int) place { return place{p.first.entry, p.first.section + i} }

func (p piece) extent() extent {
	return extent{p.object, slices.DeleteFunc(slices.Clone(p.sections), func(s *statepb.BackupSection) bool { return !hasData(s) })}
}

func (l link) pieces(yield func(piece) bool) {
	p := piece{first: place{entry: l.index}}
	var object uint32
	for i, s := range l.GetSections() {
		if s.GetLength() != 0 && (p.object == "" || s.GetObject() != object) {
			if p.object != "" {
				if !yield(p) {
					return
				}
				p = piece{first: place{l.index, i}}
			}
			object, p.object = s.GetObject(), l.dataName()
			if object > 0 {
				p.object = l.GetObjects()[object-1]
			}
		}
		p.sections = append(p.sections, s)
	}
	if len(p.sections) > 0 {
		yield(p)
	}
}

func hasData(s *statepb.BackupSection) bool { return s.GetLength() != 0 }

// extent is sections that have data, in the order in which one object holds them.
type extent struct {
	object   string
	sections []*statepb.BackupSection
}

// bytes is from the start of the first to the end of the last.
func (e extent) bytes() int64 {
	if len(e.sections) == 0 {
		return 0
	}
	last := e.sections[len(e.sections)-1]
	return last.GetAt() + int64(last.GetLength()) - e.sections[0].GetAt()
}

// readExtent returns the data of each section, in one request.
func (c *chain) readExtent(ctx context.Context, e extent) ([][]byte, error) {
	if len(e.sections) == 0 {
		return nil, nil
	}
	if e.bytes() <= 0 || e.bytes() > maxFrameBytes {
		return nil, errDamaged(c.objects, e.object, "is described wrongly by its entry")
	}
	data := make([]byte, e.bytes())
	if err := retry(ctx, readTimeout, nil, func() error { return c.objects.ReadAt(ctx, e.object, data, e.sections[0].GetAt()) }); err != nil {
		return nil, readError(c.objects, e.object, err)
	}
	return c.split(e, data)
}

// split cuts the bytes of an extent into its sections, and checks each.
func (c *chain) split(e extent, data []byte) (parts [][]byte, _ error) {
	for _, s := range e.sections {
		from := s.GetAt() - e.sections[0].GetAt()
		to := from + int64(s.GetLength())
		if from < 0 || to < from || to > int64(len(data)) || checksum(data[from:to]) != s.GetChecksum() {
			return nil, errDamaged(c.objects, e.object, fmt.Sprintf("fails its checksum at byte %d", s.GetAt()))
		}
		parts = append(parts, data[from:to])
	}
	return parts, nil
}

// decode returns the batches of each section of an extent, given its data.
func (c *chain) decode(e extent, parts [][]byte) (batches [][]*pb.StoredBatch, _ error) {
	for i, part := range parts {
		var decoded statepb.BackupBatches
		if err := protoitems.UnmarshalOwn(part, &decoded); err != nil {
			return nil, errDamaged(c.objects, e.object, fmt.Sprintf("cannot be decoded at byte %d: %v", e.sections[i].GetAt(), err))
		}
		batches = append(batches, decoded.GetBatches())
	}
	return batches, nil
}
