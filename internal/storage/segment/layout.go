package segment

import (
	"slices"
	"sort"
)

// markSpacingBytes bounds the walk from a mark to the frame that is wanted.
const markSpacingBytes = 64 << 10

// mark says where in its segment file the frame of an index starts.
type mark struct {
	index  uint64
	offset int64
}

// after returns the mark that follows a frame of the given size at m.
func (m mark) after(frameBytes int64) mark {
	return mark{index: m.index + 1, offset: m.offset + frameBytes}
}

// layout is the sparse index of one segment file. Marks never change in place,
// so a copy is a snapshot.
type layout struct {
	// marks ascend, and begin with the segment's first index at offset 0.
	marks []mark
	// end follows the last frame. In a layout rebuilt from a file whose end is
	// destroyed, it falls short of the segment's last entry.
	end mark
}

func emptyLayout(first uint64) layout {
	start := mark{index: first}
	return layout{marks: []mark{start}, end: start}
}

func (y *layout) first() uint64 { return y.marks[0].index }

// add records a frame that starts at the end, or past it after damage.
func (y *layout) add(at mark, frameBytes int64) {
	if at != y.end || at.offset-y.marks[len(y.marks)-1].offset >= markSpacingBytes {
		y.marks = append(y.marks, at)
	}
	y.end = at.after(frameBytes)
}

// around returns the nearest known places at or before index, and after it.
// From the end on, both are the end.
func (y *layout) around(index uint64) (before, after mark) {
	if index >= y.end.index {
		return y.end, y.end
	}
	i := sort.Search(len(y.marks), func(i int) bool { return y.marks[i].index > index })
	if i == len(y.marks) {
		return y.marks[i-1], y.end
	}
	return y.marks[i-1], y.marks[i]
}

// upTo returns the layout of the frames before end.
func (y *layout) upTo(end mark) layout {
	n := sort.Search(len(y.marks), func(i int) bool { return y.marks[i].index >= end.index })
	return layout{marks: slices.Clip(y.marks[:max(n, 1)]), end: end}
}

// readEnd guesses where a read ends that starts at from and stops after the
// entry to or after maxBytes. A wrong guess costs only time.
func (y *layout) readEnd(from mark, to uint64, maxBytes int64) int64 {
	const slackBytes = 4 << 10
	before, after := y.around(to + 1)
	end := before.offset
	if before.index <= to && before != after {
		averageBytes := (after.offset - before.offset) / int64(after.index-before.index)
		end = min(after.offset, end+averageBytes*int64(to+1-before.index)+slackBytes)
	}
	if end-from.offset <= maxBytes {
		return end
	}
	end = from.offset + maxBytes
	// Far past a mark lies the inside of one large frame, which will not fit.
	i := sort.Search(len(y.marks), func(i int) bool { return y.marks[i].offset > end })
	if last := y.marks[i-1]; end-last.offset > markSpacingBytes {
		end = max(last.offset, from.offset)
	}
	// The first frame is read whatever its size.
	if _, next := y.around(from.index); next.index == from.index+1 {
		end = max(end, next.offset)
	}
	return end + headerBytes
}
