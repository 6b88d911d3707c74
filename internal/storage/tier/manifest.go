package tier

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The roots are in every checkpoint, so they are few. Once there are rootObjects objects they move to the last page, which is
// written again until it has pageExtents. Pages get pages of their own only past rootPages, which is 2 TiB of full objects.
const (
	rootObjects = 32
	rootPages   = 128
	pageExtents = 1024
)

// After returns the extents that end after an offset.
func After(extents []*statepb.Extent, offset int64) []*statepb.Extent {
	return extents[sort.Search(len(extents), func(i int) bool { return extents[i].GetEndOffset() > offset }):]
}

// NextPage returns the extents for a page that would shorten the roots, or nil if they are short enough.
func (r *Reader) NextPage(ctx context.Context, roots []*statepb.Extent, logStart int64) ([]*statepb.Extent, error) {
	for end, start := len(roots), 0; end > 0; end = start {
		height, limit := roots[end-1].GetHeight(), rootPages
		if height == IndexHeight {
			limit = rootObjects
		}
		start = slices.IndexFunc(roots, func(e *statepb.Extent) bool { return e.GetHeight() == height })
		if end-start < limit {
			continue
		}
		run := roots[start:min(end, start+pageExtents)]
		if start == 0 || roots[start-1].GetHeight() != height+1 || int(roots[start-1].GetItems())+len(run) > pageExtents {
			return run, nil
		}
		last, err := r.Get(ctx, roots[start-1])
		if errors.Is(err, ErrDamaged) {
			return run, nil // A page that is lost must not keep the roots from being paged.
		} else if err != nil {
			return nil, err
		}
		return slices.Concat(After(last.GetExtents(), logStart), run), nil
	}
	return nil, nil
}

// Loader reads a node: from memory, as Reader.Get does, or from the store.
type Loader func(context.Context, *statepb.Extent) (*Node, error)

// Path returns the extents that have an offset, from a root down to that of its object, or nil if none has.
// With an error, the last is the page that could not be read.
func Path(ctx context.Context, load Loader, roots []*statepb.Extent, offset int64) (path []*statepb.Extent, _ error) {
	for extents := After(roots, offset); len(extents) > 0 && extents[0].GetFirstOffset() <= offset; {
		if path = append(path, extents[0]); extents[0].GetHeight() == IndexHeight {
			return path, nil
		}
		page, err := load(ctx, extents[0])
		if err != nil {
			return path, err
		}
		extents = After(page.GetExtents(), offset)
	}
	return nil, nil
}

// Split returns what must stand in for the root in which an extent begins at an offset, if only that before it is to stay.
func Split(ctx context.Context, load Loader, roots []*statepb.Extent, offset int64) (kept []*statepb.Extent, _ error) {
	for rest := After(roots, offset); len(rest) > 0 && rest[0].GetFirstOffset() < offset && rest[0].GetHeight() > IndexHeight; {
		page, err := load(ctx, rest[0])
		if err != nil {
			return nil, err
		}
		rest = After(page.GetExtents(), offset)
		kept = append(kept, page.GetExtents()[:len(page.GetExtents())-len(rest)]...)
	}
	return kept, nil
}
