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
