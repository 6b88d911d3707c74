package console

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/position"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxBrowsed bounds the partitions of one page, whose address has an offset for each.
const maxBrowsed = 500

// A seek is what a page of records was asked to show.
type seek struct {
	// first and last are the partitions.
	first, last int32
	// at places every partition for which the cursor has no offset.
	at     position.Position
	clock  api.Clock
	cursor cursor
	// backward pages end at their position, and the others begin there.
	backward bool
	search   search
	limits   limits
}

func parseSeek(query url.Values, topic *api.Topic, now time.Time) (k seek, err error) {
	k.search, k.limits = search{[]byte(query.Get("key")), []byte(query.Get("text"))}, pageLimits
	if query.Has("single") {
		k.limits = singleLimits
	}
	if k.first, k.last, err = parsePartitions(query.Get("partition"), topic); err != nil {
		return k, err
	}
	if k.at, err = position.Parse(cmp.Or(query.Get("at"), "latest"), now); err != nil {
		return k, errcode.New(errcode.Invalid, "%v", err)
	}
	if k.at.Kind == position.Offset && k.first < k.last {
		return k, errcode.New(errcode.Invalid, "an offset is a place in one partition, and topic %q has %d: choose one", topic.GetName(), len(topic.GetPartitions()))
	}
	clocks := map[string]api.Clock{"append": api.Clock_CLOCK_APPEND, "event": api.Clock_CLOCK_EVENT}
	k.clock = clocks[cmp.Or(query.Get("clock"), "append")]
	if k.clock == api.Clock_CLOCK_UNSPECIFIED {
		return k, errcode.New(errcode.Invalid, "clock is %.40q, and must be append or event", query.Get("clock"))
	}
	offset, before := query.Get("offset"), query.Get("before")
	if offset != "" && before != "" {
		return k, errcode.New(errcode.Invalid, "give offset or before, not both")
	}
	k.backward = before != "" || (offset == "" && k.at.Kind == position.Latest)
	k.cursor, err = parseCursor(offset+before, int(k.last-k.first+1))
	return k, err
}

// parsePartitions reads "N", "N-M", or nothing for as many as a page can take.
func parsePartitions(text string, topic *api.Topic) (first, last int32, _ error) {
	count := int32(len(topic.GetPartitions()))
	if text == "" {
		return 0, min(count, maxBrowsed) - 1, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseInt(from, 10, 32)
	high, highErr := strconv.ParseInt(to, 10, 32)
	switch {
	case lowErr != nil || highErr != nil || high < low || high-low >= maxBrowsed:
		return 0, 0, errcode.New(errcode.Invalid, "partition is %.40q, and must be a number, or a range of at most %d such as 0-9", text, maxBrowsed)
	case int32(high) >= count:
		return 0, 0, errcode.New(errcode.UnknownPartition, "topic %q has partitions 0 to %d, not %d", topic.GetName(), count-1, high)
	}
	return int32(low), int32(high), nil
}

// A cursor has an offset for each partition of a page, or unplaced. Unlike a time, it
// neither skips nor repeats a record when a transaction commits or a leader returns.
type cursor []int64

// unplaced is for a partition that has yet to answer.
const unplaced = -1

// MarshalText joins the offsets with a character that an address need not escape.
func (c cursor) MarshalText() ([]byte, error) {
	parts := make([]string, len(c))
	for i, offset := range c {
		if offset != unplaced {
			parts[i] = strconv.FormatInt(offset, 10)
		}
	}
	return []byte(strings.Join(parts, "_")), nil
}

func parseCursor(text string, partitions int) (cursor, error) {
	c := slices.Repeat(cursor{unplaced}, partitions)
	if text == "" {
		return c, nil
	}
	parts := strings.Split(text, "_")
	if len(parts) != partitions {
		return nil, errcode.New(errcode.Invalid, "the address has offsets for %d partitions, not %d: name the partition, or seek again", len(parts), partitions)
	}
	for i, part := range parts {
		if part == "" {
			continue
		}
		offset, err := strconv.ParseUint(part, 10, 63)
		if err != nil {
			return nil, errcode.New(errcode.Invalid, "%.40q is not an offset, which is a whole number from 0", part)
		}
		c[i] = int64(offset)
	}
	return c, nil
}

// A search picks the records that have a key, and that contain a text. What is empty is not asked for.
type search struct{ key, text []byte }

func (s search) active() bool { return len(s.key)+len(s.text) > 0 }

func (s search) matches(r batch.RecordView) bool {
	if len(s.key) > 0 && !bytes.Equal(r.Key, s.key) {
		return false
	}
	if bytes.Contains(r.Key, s.text) || bytes.Contains(r.Value, s.text) {
		return true
	}
	for name, value := range r.Headers.All() {
		if bytes.Contains(name, s.text) || bytes.Contains(value, s.text) {
			return true
		}
	}
	return false
}
