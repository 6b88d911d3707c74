package kafka

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	maxFetchBytes = 4 << 20
	maxFetchWait  = 30 * time.Second
	// rereadPause keeps a fetch that has less than min_bytes from reading it all again for each new batch.
	rereadPause = 50 * time.Millisecond
	// entryBytes is above what a response takes for a topic or a partition, without names and records.
	entryBytes = 56
	// readCommitted is an isolation level (KIP-98).
	readCommitted = 1
)

// fetching is a Fetch request in progress.
type fetching struct {
	*call
	session *fetchSession
	// named has the partitions of a full fetch in the request's order, and is nil for an incremental one.
	named    []*read
	maxBytes int
	// bytes counts the records that have been read.
	bytes int
}

func fetch(ctx context.Context, c *call, request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
	began := time.Now()
	maxWait := min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	if request.MinBytes <= 0 {
		maxWait = 0
	}
	polling, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	f := &fetching{call: c, maxBytes: min(max(int(request.MaxBytes), 1), maxFetchBytes)}
	var err error
	if request.SessionEpoch == initialEpoch || request.SessionEpoch == finalEpoch {
		f.session, f.named = c.conn.beginSession(request)
	} else {
		f.session, err = c.conn.continueSession(request)
	}
	if f.session == nil {
		response.ErrorCode = errorCode(err)
		return
	}
	rack := c.selectedRack(request)
	f.session.open(ctx, c, rack)
	f.referToFollowers(rack)
	for {
		f.session.await(polling)
		last := polling.Err() != nil
		urgent := f.readAll(ctx)
		if refused := f.recheck(); last || urgent || refused || f.bytes >= int(request.MinBytes) {
			break
		}
		short := f.bytes > 0 || !slices.ContainsFunc(f.session.active, func(r *read) bool { return r.cold })
		f.discard()
		if short {
			wait.Sleep(polling, rereadPause)
		}
	}

	answers := f.answers()
	c.conn.places.refuseDeleted(ctx, c, answers)
	f.referToLeaders(request.Rack, answers)
	c.gathered = encodeFetch(c, request, f.session.id, answers)
	f.planAhead(began)
	c.conn.endFetch(f.session, answers)
}

// candidates returns the partitions that the response may have to include.
func (f *fetching) candidates() []*read {
	if f.named != nil {
		return f.named
	}
	return f.session.active
}

// answers returns the partitions that the response includes. Those of a topic are together, unless a full fetch had them apart.
func (f *fetching) answers() []*read {
	if f.named != nil {
		return f.named
	}
	answers := slices.DeleteFunc(slices.Clone(f.session.active), func(r *read) bool {
		return r.Err == nil && len(r.result.Batches) == 0 && !r.boundsMoved() && !r.referred()
	})
	slices.SortStableFunc(answers, func(a, b *read) int {
		return cmp.Or(cmp.Compare(a.topic.name, b.topic.name), bytes.Compare(a.topic.id[:], b.topic.id[:]))
	})
	return answers
}

// mostFrameBytes is as large as the response can get, with a margin for the list of aborted transactions.
func (f *fetching) mostFrameBytes() int {
	var askedBytes, batchBytes, readable int
	view := f.service.Metadata.View()
	for _, r := range f.session.active {
		if r.Err == nil {
			r.Topic = cmp.Or(view.TopicByID(r.Topic.GetId()), r.Topic) // a session outlasts changes of settings
			askedBytes = min(askedBytes+min(r.request.MaxBytes, f.maxBytes), f.maxBytes)
			batchBytes = max(batchBytes, int(r.Topic.Settings.MaxMessageBytes)+batch.FramingBytes)
			readable++
		}
	}
	// Only the first batch can exceed a limit.
	recordBytes := max(askedBytes, batchBytes)
	if readable > 1 {
		recordBytes = min(askedBytes+batchBytes, max(f.maxBytes, batchBytes))
	}
	return recordBytes + recordBytes/16 + bytesBesideRecords(f.candidates())
}

// recheck comes after a read, which may have waited for memory, so that nothing written after a revocation is sent.
func (f *fetching) recheck() (refused bool) {
	permission := readPermission{call: f.call}
	for _, r := range f.candidates() {
		if r.Err == nil {
			r.Err = permission.check(r.TopicName)
			refused = refused || r.Err != nil
		}
	}
	return refused
}

// readPermission checks a topic once for a run of its partitions.
type readPermission struct {
	call    *call
	checked bool
	topic   string
	refusal error
}

func (p *readPermission) check(topic string) error {
	if !p.checked || topic != p.topic {
		p.checked, p.topic, p.refusal = true, topic, p.call.checkTopic(access.Read, topic)
	}
	return p.refusal
}

// readAll reads what is there. The result is urgent if waiting could not improve it. Without
// memory it reads nothing: a working client then asks again, and a stalled one has left the queue.
func (f *fetching) readAll(ctx context.Context) (urgent bool) {
	ahead, asked := f.session.claimAhead(), false
	defer ahead.drop()
	for _, r := range f.session.active {
		if r.look() && r.Err == nil && !r.referred() {
			if !asked {
				f.response, _ = borrow(ctx, f.conn.responses, f.mostFrameBytes(), admit.RecentFor)
				asked = true
			}
			if f.response.Shared() {
				f.bytes += r.read(ctx, ahead, f.maxBytes-f.bytes, f.bytes == 0)
			}
		}
		urgent = urgent || r.Err != nil || r.hasMore() || r.referred()
	}
	return urgent || (asked && !f.response.Shared())
}

func (f *fetching) discard() {
	for _, r := range f.session.active {
		r.dropBatches()
	}
	f.response.Repay()
	f.bytes = 0
}
