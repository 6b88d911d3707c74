package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// These three are as FetchRequest documents them.
	defaultFetchBytes = 1 << 20
	maxFetchBytes     = 4 << 20
	maxFetchWait      = 30 * time.Second

	// lastReadTime is kept back from a long poll's deadline.
	lastReadTime = 50 * time.Millisecond
)

// responseBytes is about the most that a fetch returns: one batch comes whatever its size.
func responseBytes(svc *Services, r *api.FetchRequest) int {
	bytes := cmp.Or(min(max(int(r.GetMaxBytes()), 0), maxFetchBytes), defaultFetchBytes)
	if topic := svc.Metadata.View().Topic(r.GetTopic()); topic != nil {
		return max(bytes, int(topic.Settings.MaxMessageBytes))
	}
	return bytes
}

// longPolls keeps unary fetches from holding memory while they wait, and from all reading at
// once when records come. Of those that wait at one position, only one waits at the leader.
type longPolls struct {
	mu      sync.Mutex
	waiting map[position]*longPoll
}

type position struct {
	topic, topicID string
	partition      int32
	offset         int64
	isolation      api.Isolation
}

type longPoll struct {
	done chan struct{}
	// news is set before done is closed, if there is something to read or an error to learn of.
	news bool
}

func (l *longPolls) fetch(ctx context.Context, svc *Services, r *api.FetchRequest) (*api.FetchResponse, error) {
	until := time.Now().Add(min(time.Duration(r.GetMaxWaitMs())*time.Millisecond, maxFetchWait))
	if deadline, ok := ctx.Deadline(); ok && deadline.Add(-lastReadTime).Before(until) {
		until = deadline.Add(-lastReadTime)
	}
	for {
		atEnd, cold, err := locate(ctx, svc, r)
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			return nil, svc.Host.Counters().FetchErrors.Count(err)
		} else if err != nil {
			return nil, err
		}
		if cold {
			if err := svc.Warm(ctx, r); err != nil {
				return nil, err
			}
		}
		if !atEnd || !time.Now().Before(until) {
			break
		}
		if response, err := l.wait(ctx, svc, r, until); err != nil || response != nil {
			return response, err
		}
	}
	r.MaxWaitMs = min(r.GetMaxWaitMs(), 0)
	return budget.Build(ctx, responseBytes(svc, r), func() (*api.FetchResponse, error) { return svc.Fetch(ctx, r) })
}

// locate reports whether a fetch is at the end, or of records that are only in the object store.
// It also does the waiting for a partition that has no leader. It leaves a bad request for the fetch to refuse.
func locate(ctx context.Context, svc *Services, r *api.FetchRequest) (atEnd, cold bool, _ error) {
	listed, err := svc.ListOffsets(ctx, &api.ListOffsetsRequest{Topic: r.GetTopic(), Partitions: []int32{r.GetPartition()}})
	if errcode.CodeOf(err) == errcode.Unavailable {
		return false, false, err
	} else if err != nil {
		return false, false, nil
	}
	offsets := listed.GetPartitions()[0]
	limit := offsets.GetStableOffset()
	if r.GetIsolation() == api.Isolation_ISOLATION_UNCOMMITTED {
		limit = offsets.GetEndOffset()
	}
	return limit <= r.GetOffset() && r.GetOffset() <= offsets.GetEndOffset(), r.GetOffset() < offsets.GetLocalStartOffset(), errcode.FromProto(offsets.GetError())
}

// wait returns when there is news or the time is up, with a response if it was this fetch that waited at the leader.
func (l *longPolls) wait(ctx context.Context, svc *Services, r *api.FetchRequest, until time.Time) (*api.FetchResponse, error) {
	at := position{r.GetTopic(), r.GetTopicId(), r.GetPartition(), r.GetOffset(), r.GetIsolation()}
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	for {
		poll, first := l.join(at)
		if first {
			r.MaxWaitMs = int32(max(time.Until(until).Milliseconds(), 0) + 1)
			response, err := svc.Fetch(ctx, r)
			poll.news = ctx.Err() == nil && (err != nil || response.GetNextOffset() != at.offset)
			l.finish(at, poll)
			return response, err
		}
		select {
		case <-poll.done:
			if poll.news {
				return nil, nil
			}
		case <-timer.C:
			return nil, nil
		case <-ctx.Done():
			return nil, errcode.New(errcode.Unavailable, "the fetch ended while it waited: %v", ctx.Err())
		}
	}
}

func (l *longPolls) join(at position) (poll *longPoll, first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if poll := l.waiting[at]; poll != nil {
		return poll, false
	}
	l.waiting[at] = &longPoll{done: make(chan struct{})}
	return l.waiting[at], true
}

func (l *longPolls) finish(at position, poll *longPoll) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiting, at)
	close(poll.done)
}
