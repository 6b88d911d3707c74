package kafka

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/partition"
)

// A client has one fetch in flight, so the disk would be idle while it works through a response, and it would
// then wait for the disk. So after a large response, a session reads what its next fetch is likely to ask for.
//
// A fetch uses such a result only if it would make the very same read of the same Reader. Its bounds,
// its permissions and the term are checked as for any other, and the records at an offset do not change.

const (
	// minAheadBytes is the size of a response after which reading ahead is worth it.
	minAheadBytes = 256 << 10
	// aheadFor is how long a result is kept. A client that took longer over the last response gets none.
	aheadFor = 100 * time.Millisecond
	// aheadTimeout bounds the wait for a repair, which holds up the connection's next request.
	aheadTimeout = time.Second
)

// readAhead is what has been read for a session's next fetch. It belongs to its timer unless that is stopped in time.
type readAhead struct {
	results   map[aheadKey]partition.ReadResult
	room      *semaphore.Weighted
	heldBytes int64
	expiry    *time.Timer
}

type aheadKey struct {
	log     *partitionLog
	request partition.ReadRequest
}

// planAhead follows a response. began is when its request's turn came.
func (f *fetching) planAhead(began time.Time) {
	s := f.session
	s.aheadBytes = 0
	if f.bytes >= minAheadBytes && began.Sub(s.writtenAt) < aheadFor {
		s.aheadBytes = f.maxBytes
	}
	s.unwritten = true
}

// readAhead runs after each answer. It reads nothing if another request is waiting, or the server has no room.
func (c *connection) readAhead() {
	s := c.session
	if s == nil || !s.unwritten {
		return
	}
	s.unwritten, s.writtenAt = false, time.Now()
	s.claimAhead().drop()
	if s.aheadBytes == 0 || c.unanswered.Load() > 0 || !c.server.aheadBytes.TryAcquire(int64(s.aheadBytes)) {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, aheadTimeout)
	defer cancel()
	a := &readAhead{results: map[aheadKey]partition.ReadResult{}, room: c.server.aheadBytes, heldBytes: int64(s.aheadBytes)}
	a.fill(ctx, s.active)
	if len(a.results) == 0 {
		a.drop()
		return
	}
	s.ahead, a.expiry = a, time.AfterFunc(aheadFor, a.drop)
}

// fill shares out the room as a fetch does. It leaves errors, and batches that exceed a limit, for the fetch to meet.
func (a *readAhead) fill(ctx context.Context, active []*read) {
	roomBytes := int(a.heldBytes)
	for _, r := range active {
		if r.Err != nil || !r.confirmed || !r.hasMore() {
			continue
		}
		request, fits := r.within(roomBytes)
		if !fits {
			return
		}
		request.Offset = r.result.Next
		result, err := r.Read(ctx, request)
		if result.Cold {
			continue
		}
		if err != nil || result.Bytes() > request.MaxBytes {
			result.Lease.Release()
			return
		}
		a.results[aheadKey{r.partitionLog, request}] = result
		roomBytes -= result.Bytes()
	}
}

// claimAhead returns nil if nothing was read ahead, or it has expired. The caller must drop it.
func (s *fetchSession) claimAhead() *readAhead {
	a := s.ahead
	s.ahead = nil
	if a == nil || !a.expiry.Stop() {
		return nil
	}
	return a
}

// read is r.Read, with the bounds that r has just seen. a may be nil.
func (a *readAhead) read(ctx context.Context, r *read, request partition.ReadRequest) (partition.ReadResult, error) {
	if a != nil && request.Offset >= r.result.LogStart {
		key := aheadKey{r.partitionLog, request}
		if result, ok := a.results[key]; ok {
			delete(a.results, key)
			result.Offsets = r.result.Offsets
			return result, nil
		}
	}
	return r.Read(ctx, request)
}

// drop gives back what has not been used. a may be nil.
func (a *readAhead) drop() {
	if a == nil {
		return
	}
	for _, result := range a.results {
		result.Lease.Release()
	}
	a.results = nil
	a.room.Release(a.heldBytes)
}
