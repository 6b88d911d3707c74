package replication

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxElections are enough to share the syncs of their votes, and few enough to end well within their timeouts.
	maxElections = 256
	// maxTurn keeps elections that wait for a silent peer from holding up the rest.
	maxTurn = 500 * time.Millisecond
	// A node is expected to get through one election in electionCost. maxBacklog bounds what that adds to any wait.
	electionCost = time.Millisecond
	maxBacklog   = 3 * time.Second
)

// electionQueue has a node's elections take turns. When thousands run at once, as after another node's
// failure, each takes as long as all of them. They time out together and start again, and the node's
// answers to the failure detector come so late that it is taken for dead too.
type electionQueue struct {
	turns *semaphore.Weighted
	// length counts the replicas that are trying to get their group a leader.
	length atomic.Int32
}

// inTurn waits for a turn and runs one attempt, unless ctx ends first.
func (q *electionQueue) inTurn(ctx context.Context, attempt func()) {
	if q.turns.Acquire(ctx, 1) != nil {
		return
	}
	release := sync.OnceFunc(func() { q.turns.Release(1) })
	defer release()
	defer time.AfterFunc(maxTurn, release).Stop()
	attempt()
}

// backlog estimates how long the elections will take. The other replicas' nodes have about as many.
func (q *electionQueue) backlog() time.Duration {
	return min(time.Duration(q.length.Load())*electionCost, maxBacklog)
}
