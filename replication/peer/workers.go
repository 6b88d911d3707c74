package peer

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/format/peerpb"
)

const (
	// maxCallsPerStream is above the number of calls that the groups of one node
	// can have outstanding, so that the bound never delays a liveness check.
	maxCallsPerStream = 1 << 16
	maxIdleWorkers    = 64
)

// workers handles each call of a stream on a goroutine of its own. It keeps some for
// later calls, since a new one would have to grow its stack, which costs more than a small append.
type workers struct {
	tasks  *sync.WaitGroup
	handle func(*peerpb.Call)
	calls  chan *peerpb.Call
	slots  chan struct{}
	idle   atomic.Int32
}

func newWorkers(tasks *sync.WaitGroup, handle func(*peerpb.Call)) *workers {
	return &workers{tasks: tasks, handle: handle, calls: make(chan *peerpb.Call), slots: make(chan struct{}, maxCallsPerStream)}
}

// give reports false if ctx ends while the stream is at its bound.
func (w *workers) give(ctx context.Context, call *peerpb.Call) bool {
	select {
	case w.calls <- call:
		return true
	default:
	}
	select {
	case w.calls <- call:
	case w.slots <- struct{}{}:
		// Not tasks.Go, whose closure would keep the first call's entries for as long as the worker lives.
		w.tasks.Add(1)
		go w.work(call)
	case <-ctx.Done():
		return false
	}
	return true
}

func (w *workers) work(call *peerpb.Call) {
	defer w.tasks.Done()
	for ; call != nil; call = w.next() {
		w.handle(call)
	}
	<-w.slots
}

func (w *workers) next() *peerpb.Call {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	return <-w.calls
}

// close lets each worker go once it is idle.
func (w *workers) close() { close(w.calls) }
