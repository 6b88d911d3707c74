package served

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// maxUncommittedBytes bounds a node's batches that are accepted and not yet committed, and maxShareBytes one partition's.
	maxUncommittedBytes = 32 << 20
	maxShareBytes       = maxUncommittedBytes / 2
	// proposalBytes is charged for each batch on top of its size.
	proposalBytes = 1 << 10
	// A partition that has batches waiting and commits none for stallAfter is stalled. It then takes more only up to stalledShareBytes.
	stallAfter        = time.Second
	stalledShareBytes = 1 << 20
	// maxStalledCallBytes bounds the requests that a node's unary calls keep while they wait for stalled partitions.
	maxStalledCallBytes = 8 << 20
)

// ErrStalled refuses a batch that would wait behind others which are not being committed. The batch was not written.
var ErrStalled = errcode.New(errcode.Unavailable, "the partition is not committing the batches that it has: a majority of its replicas is slow")

var errStalledCall = errcode.New(errcode.OutcomeUnknown,
	"the partition has stalled with the batch in its log, and too many calls are waiting for such batches: a majority of its replicas is slow")

// share is one partition's part of the node's uncommitted bytes.
//
// A limit for each partition is not enough: a few that stall would fill the node's, and a batch that waits at
// the limit holds up the others of its stream. So a stalled partition refuses where another would wait, and gives
// back to the node what the leader has synced, since that takes no memory. The rest go on after stallAfter at most.
//
// Invariant: unsynced <= charged <= pending.
type share struct {
	node *semaphore.Weighted

	mu sync.Mutex
	// reserved adds to pending the batches that are waiting for the node's bytes.
	reserved int64
	// pending is the bytes that are proposed and not done. Of those, unsynced are not on the leader's disk, and charged count against the node.
	pending, unsynced, charged int64
	stalled                    bool
	movedAt                    time.Time
	// watchdog runs only while something is pending.
	watchdog *time.Timer
	watching bool
	changed  wait.Signal
	// stalls is broadcast when stalled is set.
	stalls wait.Signal
}

// charge is one batch's part of a share.
type charge struct {
	*share
	bytes int64
	// onDisk is set once the bytes have left unsynced.
	onDisk bool
}

// admit waits until there is room for a proposal, which must then be proposed with the charge's callbacks.
func (s *share) admit(ctx context.Context, body []byte) (*charge, error) {
	bytes := int64(len(body) + proposalBytes)
	if err := s.reserve(ctx, bytes); err != nil {
		return nil, err
	}
	err := s.node.Acquire(ctx, bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.reserved -= bytes
		s.changed.Broadcast()
		return nil, errNoMemory
	}
	if s.pending == 0 {
		s.movedAt = time.Now()
	}
	s.pending, s.unsynced, s.charged = s.pending+bytes, s.unsynced+bytes, s.charged+bytes
	if s.watchdog == nil {
		s.watchdog = time.AfterFunc(stallAfter, s.checkStalled)
	} else if !s.watching {
		s.watchdog.Reset(stallAfter)
	}
	s.watching = true
	return &charge{share: s, bytes: bytes}, nil
}

var errNoMemory = errcode.New(errcode.Unavailable, "the broker had no room for the batch in time")

// reserve lets in a batch of any size that is alone.
func (s *share) reserve(ctx context.Context, bytes int64) error {
	for {
		s.mu.Lock()
		switch total := s.reserved + bytes; {
		case s.stalled && total > stalledShareBytes:
			s.mu.Unlock()
			return ErrStalled
		case s.reserved == 0 || total <= maxShareBytes:
			s.reserved = total
			s.mu.Unlock()
			return nil
		}
		changed := s.changed.Next()
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return errNoMemory
		}
	}
}

func (s *share) checkStalled() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := stallAfter - time.Since(s.movedAt); s.pending > 0 && left > 0 {
		s.watchdog.Reset(left)
		return
	}
	s.watching, s.stalled = false, s.pending > 0
	if s.stalled {
		s.stalls.Broadcast()
	}
	s.settle()
}

func (s *share) isStalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stalled
}

// settle gives the node back what the share no longer needs of it. It needs s.mu held.
func (s *share) settle() {
	needed := min(s.charged, s.pending)
	if s.stalled {
		needed = s.unsynced
	}
	if needed < s.charged {
		s.node.Release(s.charged - needed)
		s.charged = needed
	}
	s.changed.Broadcast()
}

// synced is for Proposal.Synced.
func (c *charge) synced() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.onDisk {
		c.onDisk, c.unsynced = true, c.unsynced-c.bytes
	}
	if c.stalled {
		c.settle()
	}
}

// done is for Proposal.Done. A refusal before the log shows nothing of whether the log moves.
func (c *charge) done(result proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending, c.reserved = c.pending-c.bytes, c.reserved-c.bytes
	if result != nil || c.onDisk || c.pending == 0 {
		c.stalled, c.movedAt = false, time.Now()
	}
	if !c.onDisk {
		c.onDisk, c.unsynced = true, c.unsynced-c.bytes
	}
	if !c.watching && !c.stalled && c.pending > 0 {
		c.watching = true
		c.watchdog.Reset(stallAfter)
	}
	c.settle()
}

// unlessStalled bounds the wait for a command in a round of Maintain, so that one partition does not delay
// the next round for all. The command keeps its place in the log, and does no harm if that round repeats it.
func unlessStalled(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, stallAfter)
}
