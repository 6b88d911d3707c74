package console

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/position"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	pageRecords = 50
	// A page stops once it has read this much or for this long, and says so.
	maxPageBytes = 48 << 20
	maxPageTime  = 5 * time.Second
	// A page's partitions share these, so that the first stretch of each fits in its limits and in memory.
	sharedStretchBytes = 16 << 20
	sharedFound        = 4000
	maxStretchBytes    = 1 << 20
)

// Records is a page of committed records from some of a topic's partitions, in order of append time.
// It has every record that the search picks between the cursors Older and Newer.
type Records struct {
	TopicID    string `json:"topicId"`
	Partitions int    `json:"partitions"`
	First      int32  `json:"first"`
	Last       int32  `json:"last"`
	// AtMs is the time that the seek named, if it did.
	AtMs     *exact   `json:"atMs"`
	Backward bool     `json:"backward"`
	Records  []record `json:"records"`
	Older    cursor   `json:"older"`
	Newer    cursor   `json:"newer"`
	// These count offsets: before the page, in it, after it, and behind open transactions.
	Before  exact `json:"before"`
	Covered exact `json:"covered"`
	After   exact `json:"after"`
	Hidden  exact `json:"hidden"`
	// Stopped means that a limit ended the page before it was full. It got as far as the append time ReachedMs, if that is known.
	Stopped   bool   `json:"stopped"`
	ReachedMs *exact `json:"reachedMs"`
	// Complete means that the chosen partitions have no offset that the page does not cover.
	Complete bool `json:"complete"`
	// Problems has the partitions that could not be read, and Remarks what else may surprise.
	Problems []string `json:"problems"`
	Remarks  []string `json:"remarks"`
}

// Records reads through the partitions' leaders. The caller must have read on the query's topic.
func (c *Console) Records(ctx context.Context, r Request) (*Records, error) {
	topic, err := linkedTopic(ctx, r.service, r.Query.Get("topic"), r.Query.Get("id"))
	if err != nil {
		return nil, err
	}
	k, err := parseSeek(r.Query, topic, time.Now())
	if err != nil {
		return nil, err
	}
	page := &Records{TopicID: topic.GetId(), Partitions: len(topic.GetPartitions()), First: k.first, Last: k.last, Backward: k.backward}
	if k.at.Kind == position.Time {
		page.AtMs = new(exact(k.at.Time.UnixMilli()))
	}
	count := len(k.cursor)
	scans, err := page.locate(ctx, &reading{
		seek: k, service: r.service, topic: topic,
		stretchBytes: min(sharedStretchBytes/count, maxStretchBytes), keep: min(sharedFound/count, k.limits.records),
	})
	if err != nil {
		return nil, err
	}
	page.merge(ctx, scans, k.limits.records)
	for _, scan := range scans {
		page.account(scan)
	}
	if len(page.Problems) == count && len(page.Records) == 0 {
		return nil, scans[0].failure()
	}
	page.Complete = page.Before+page.After+page.Hidden == 0 && len(page.Problems) == 0
	return page, nil
}

// linkedTopic refuses an address that was made for an earlier topic of the name, where the same offsets held other records.
func linkedTopic(ctx context.Context, s *Services, name, id string) (*api.Topic, error) {
	described, err := s.Metadata.Describe(ctx, &api.MetadataRequest{Topics: []string{name}})
	if err != nil {
		return nil, err
	}
	topic := described.GetTopics()[0]
	if id != "" && id != topic.GetId() {
		return nil, errcode.New(errcode.UnknownTopic, "this link is to an earlier topic %q, which has been deleted; the topic that has the name now holds other records", name)
	}
	return topic, nil
}

// locate returns a scan of each partition, at the seek's position. It does not wait for one that has no leader.
func (page *Records) locate(ctx context.Context, r *reading) ([]*scan, error) {
	request := &api.ListOffsetsRequest{Topic: r.topic.GetName(), Clock: r.clock}
	if slices.Contains(r.cursor, unplaced) {
		request.TimeMs = (*int64)(page.AtMs)
		if r.at.Kind == position.Last {
			request.LastRecords = &r.at.N
		}
	}
	scans := make([]*scan, len(r.cursor))
	for i, p := range r.topic.GetPartitions()[r.first : r.last+1] {
		scans[i] = &scan{reading: r, partition: p.GetPartition(), begin: r.cursor[i], reached: r.cursor[i]}
		if p.GetLeader() == 0 {
			scans[i].err = errcode.New(errcode.Unavailable, "it has no leader; its replicas are on brokers %v", p.GetReplicas())
		} else {
			request.Partitions = append(request.Partitions, p.GetPartition())
		}
	}
	if len(request.Partitions) == 0 {
		return scans, nil
	}
	response, err := r.service.Reads.ListOffsets(ctx, request)
	for _, bounds := range response.GetPartitions() {
		page.place(scans[bounds.GetPartition()-r.first], bounds)
	}
	return scans, err
}

// place stays within the bounds, since a fetch outside them would count as a reader's loss and raise an alert.
func (page *Records) place(s *scan, bounds *api.PartitionOffsets) {
	start, end, offset := bounds.GetStartOffset(), bounds.GetEndOffset(), s.begin
	switch {
	case bounds.GetError() != nil:
		s.err = errcode.FromProto(bounds.GetError())
		return
	case offset != unplaced:
	case s.at.Kind == position.Earliest:
		offset = start
	case s.at.Kind == position.Latest:
		offset = end
	case s.at.Kind == position.Offset:
		offset = s.at.N
	case s.at.Kind == position.Time:
		offset = *cmp.Or(bounds.TimeOffset, &end)
	case bounds.LastRecordsOffset == nil:
		s.err = errOldLeader
		return
	default:
		offset = bounds.GetLastRecordsOffset()
	}
	switch {
	case bounds.GetLastRecordsUnfinished():
		page.remark("Partition %d was too large to go back %d records in, and this is %d from its end.", s.partition, s.at.N, bounds.GetLastRecordsFound())
	case offset < start:
		page.remark("Offset %d is gone: partition %d starts at %d.", offset, s.partition, start)
	case offset > end:
		page.remark("Offset %d is past the end of partition %d, which is %d.", offset, s.partition, end)
	}
	s.bounds = bounds
	s.start(min(max(offset, start), end))
}

func (page *Records) remark(format string, args ...any) {
	page.Remarks = append(page.Remarks, fmt.Sprintf(format, args...))
}

// merge takes the nearest record of any scan until the page is full. It reads on in
// whichever scan may hold that record, so a page that stops early has no hole in time.
func (page *Records) merge(ctx context.Context, scans []*scan, records int) {
	deadline := time.Now().Add(maxPageTime)
	var firstStretches errgroup.Group
	firstStretches.SetLimit(maxAsking)
	for _, s := range scans {
		if s.more() {
			firstStretches.Go(func() error {
				s.advance(ctx)
				return nil
			})
		}
	}
	_ = firstStretches.Wait()

	for len(page.Records) < records && !page.Stopped {
		s, bytes := nearest(scans)
		if s == nil {
			break
		}
		switch {
		case len(s.found) > 0:
			page.Records, s.found = append(page.Records, s.found[0]), s.found[1:]
		case bytes < maxPageBytes && time.Now().Before(deadline):
			s.advance(ctx)
		default:
			page.Stopped = true
			if s.reachedMs != math.MinInt64 && s.reachedMs != math.MaxInt64 {
				page.ReachedMs = new(exact(s.reachedMs))
			}
		}
	}
	if page.Backward {
		slices.Reverse(page.Records)
	}
}

// nearest returns the scan whose next record comes first, or nil if all have ended, and what they have read between them.
func nearest(scans []*scan) (best *scan, bytes int) {
	for _, s := range scans {
		bytes += s.bytes
		if len(s.found) == 0 && !s.more() {
			continue
		}
		// A tie goes to the lower partition forwards and to the higher backwards, which is the same order.
		if best == nil || (s.nextMs() < best.nextMs()) != s.backward {
			best = s
		}
	}
	return best, bytes
}

// account adds what a scan has covered to the page, and what it has not.
func (page *Records) account(s *scan) {
	from, to := s.covered()
	page.Older, page.Newer = append(page.Older, from), append(page.Newer, to)
	if s.err != nil {
		page.Problems = append(page.Problems, s.failure().Error())
	}
	if s.bounds == nil {
		return
	}
	stable, end := s.bounds.GetStableOffset(), s.bounds.GetEndOffset()
	page.Before += exact(max(min(from, stable)-s.bounds.GetStartOffset(), 0))
	page.Covered += exact(to - from)
	page.After += exact(max(stable-to, 0))
	page.Hidden += exact(end - stable)
	if stable < end && to >= stable {
		page.remark("A transaction is open at offset %d of partition %d. Until it ends, the records from there to the end at %d are hidden, committed ones too.",
			stable, s.partition, end)
	}
}

func (s *scan) failure() error {
	return errcode.New(errcode.CodeOf(s.err), "topic %q partition %d cannot be read: %v", s.topic.GetName(), s.partition, s.err)
}
