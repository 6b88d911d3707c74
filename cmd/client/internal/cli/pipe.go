package cli

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// The kernel does not signal that a pipe is empty, so drain asks, less and less often.
	minPipePoll = 20 * time.Microsecond
	maxPipePoll = 10 * time.Millisecond
	// pipeGrace is how long an interrupted command waits for a reader that takes nothing.
	pipeGrace = 2 * time.Second
)

// pipe follows how much of what this process wrote to a pipe is still in it.
// Those bytes are lost if the reader exits, so they must not be committed.
type pipe struct {
	fd int
	// The pipe held level bytes when last seen. Once the reader has taken left of them, it has all of ours.
	// The two differ if another process writes to the pipe too.
	level, left int
}

// asPipe returns nil if out is not a pipe, or the system does not say what a pipe holds.
func asPipe(out io.Writer) *pipe {
	f, ok := out.(*os.File)
	if !ok {
		return nil
	}
	if info, err := f.Stat(); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return nil
	}
	p := &pipe{fd: int(f.Fd())}
	if _, err := pipeLevel(p.fd); err != nil {
		return nil
	}
	return p
}

func (p *pipe) wrote(n int) {
	if level, err := pipeLevel(p.fd); err != nil {
		p.left += n
	} else if n > 0 {
		p.level, p.left = level, level
	}
}

// unreadBytes is never too low.
func (p *pipe) unreadBytes() int {
	if level, err := pipeLevel(p.fd); err == nil {
		p.left = max(min(p.left-max(p.level-level, 0), level), 0)
		p.level = level
	}
	return p.left
}

// drain yields nil now and then until the reader has taken everything. Like a write to a full pipe, it waits
// for as long as there is a reader, and ends with EPIPE when there is none. After ctx ends it waits only for one that reads.
func (p *pipe) drain(ctx context.Context) iter.Seq[error] {
	return func(yield func(error) bool) {
		left, activeAt := p.unreadBytes(), time.Now()
		backoff := wait.Backoff{First: minPipePoll, Max: maxPipePoll}
		for left > 0 {
			gone := awaitReaderGone(p.fd, backoff.Next())
			before := left
			left = p.unreadBytes()
			if left < before || ctx.Err() == nil {
				activeAt = time.Now()
			}
			switch {
			case left == 0:
			case gone:
				yield(syscall.EPIPE)
				return
			case time.Since(activeAt) >= pipeGrace:
				yield(fmt.Errorf("nothing has read its last %s, so those records are not committed", plural(left, "byte")))
				return
			case !yield(nil):
				return
			}
		}
	}
}
