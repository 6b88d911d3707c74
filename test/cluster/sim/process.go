package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit/simnet"
	"github.com/millpond-log/millpond/internal/wait"
)

// restartDelay is how long a supervisor takes to start a broker that its disk has stopped.
const restartDelay = 500 * time.Millisecond

// journalFileBytes keeps the journal small, so that faults meet it while it is recycled.
const journalFileBytes = 512 << 10

// A process is one run of a node. Its goroutines cannot be killed. Instead it loses its
// sockets and its disk at one instant, after which nothing that it does has any effect, and is then closed.
type process struct {
	sockets *simnet.Process
	files   *faultfs.FS
	// stop has the node closed.
	stop context.CancelFunc
	// listening is closed once the node has started. ended is closed once the process is gone, and err says why.
	listening, ended chan struct{}
	err              error
	node             *broker.Node
	// stopping is set by a SIGTERM, and diskFailed by a call that the simulation has failed.
	stopping, diskFailed bool
}

var errKilled = errors.New("it was killed")

// Launch starts a broker on its data, killing it first if it is not down, and does not wait.
func (c *Cluster) Launch(id int) { c.launch(id) }

func (c *Cluster) launch(id int) (p *process) {
	c.Kill(id)
	config := c.brokerConfig(id)
	event := "start"
	if config.Join != "" {
		event += " with --join " + config.Join
	}
	c.alter(id, event, func(m *machine) { p = c.boot(m, config) })
	return p
}

// boot needs c.mu held.
func (c *Cluster) boot(m *machine, config broker.Config) *process {
	ctx, stop := context.WithCancel(context.Background())
	p := &process{sockets: c.network.Start(m.id), files: m.disk.Boot(), stop: stop, listening: make(chan struct{}), ended: make(chan struct{})}
	m.disk.FailWhen(func(op faultfs.Op, path string) error { return c.beforeDiskCall(m, p, op, path) })
	m.process, m.last = p, p
	if m.role == spare {
		m.role = member
	}
	config.Logger = slog.New(&traceHandler{trace: c.trace, machine: m.id, silenced: p.ended})
	environment := broker.Environment{
		FS: p.files, Bind: p.sockets.Listen, Dial: p.sockets.Dial, Now: func() time.Time { return c.now(m) },
		ReserveBytes: c.config.ReserveBytes, ScrubBytesPerSecond: c.config.ScrubBytesPerSecond, MaxProducers: c.config.MaxProducers,
		SleepAfter:       c.config.SleepAfter,
		JournalFileBytes: journalFileBytes,
	}
	if c.config.StorePace > 0 {
		environment.Store, environment.StorePace = storeClient{c, m, p}, c.config.StorePace
	}
	c.processes.Go(func() {
		node, err := broker.StartIn(environment, config)
		if err == nil {
			p.node = node
			close(p.listening)
			if node.Ready(ctx) == nil {
				c.alter(m.id, "", func(m *machine) { m.registered = m.registered || m.process == p })
			}
			select {
			case <-node.Done():
			case <-ctx.Done():
			}
			err = errors.Join(node.Err(), node.Close())
		}
		if c.exited(m, p, err) {
			time.Sleep(restartDelay)
			c.alter(m.id, "", func(m *machine) {
				if m.last == p && m.supervised {
					c.trace.Note("restart: broker %d", m.id)
					c.boot(m, config)
				}
			})
		}
	})
	m.supervised = true
	return p
}

// exited records that a node has returned, and reports whether a supervisor should start it again.
func (c *Cluster) exited(m *machine, p *process, err error) (restart bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.process != p {
		return false
	}
	c.trace.Note("exit: broker %d: %v", m.id, err)
	c.end(m, err, false)
	restart = p.diskFailed && !p.stopping
	if !restart && !p.stopping && !m.mayStop && m.role == member {
		c.crashes = append(c.crashes, fmt.Errorf("broker %d stopped by itself: %w", m.id, err))
	}
	m.supervised = restart
	return restart
}

// end needs c.mu held.
func (c *Cluster) end(m *machine, cause error, powerCut bool) {
	p := m.process
	m.supervised = false
	if p == nil {
		return
	}
	if powerCut {
		p.sockets.PowerOff()
	} else {
		p.sockets.Kill()
	}
	p.files.Kill()
	m.process, m.paused, p.err = nil, false, cause
	close(p.ended)
	p.stop()
	c.changed.Broadcast()
}

// Kill ends the brokers as SIGKILL does. What they had not synced stays at the mercy of a power cut.
func (c *Cluster) Kill(ids ...int) {
	for _, id := range ids {
		c.alter(id, "", func(m *machine) {
			if m.process != nil {
				c.trace.Note("kill: broker %d", id)
			}
			c.end(m, errKilled, false)
		})
	}
}

// PowerCut stops the machines at one instant. Any part of what was not synced may
// be lost, in any file. Their connections hang, as do new ones, until they are restarted.
func (c *Cluster) PowerCut(ids ...int) error {
	c.trace.Note("power cut: brokers %v", ids)
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, id := range ids {
		m := c.machines[id-1]
		c.end(m, errKilled, true)
		errs = append(errs, m.disk.PowerCut())
	}
	return errors.Join(errs...)
}

// Stop closes a broker as SIGTERM does. It fails unless the broker ends cleanly, or its disk has failed it.
func (c *Cluster) Stop(ctx context.Context, id int) error {
	var p *process
	c.alter(id, "stop", func(m *machine) {
		p, m.supervised = m.last, false
		p.stopping = true
		p.stop()
	})
	select {
	case <-p.ended:
	case <-ctx.Done():
		return fmt.Errorf("stop broker %d: %w", id, context.Cause(ctx))
	}
	if p.err != nil && !read(c, id, func(*machine) bool { return p.diskFailed }) {
		return fmt.Errorf("stop broker %d: %w", id, p.err)
	}
	return nil
}

// Pause freezes a broker's sockets, which stay open, and its syncs. Unlike under SIGSTOP, its timers go on.
func (c *Cluster) Pause(id int) { c.setPaused(id, "pause", true) }

// Resume lets a paused broker carry on.
func (c *Cluster) Resume(id int) { c.setPaused(id, "resume", false) }

func (c *Cluster) setPaused(id int, event string, paused bool) {
	c.alter(id, event, func(m *machine) {
		m.paused = paused && m.process != nil
		c.network.Freeze(id, m.paused)
	})
	c.changed.Broadcast()
}

// Restart launches the brokers, and waits until they accept calls but not until they have caught up.
// A broker that its disk stops is left to the supervisor, which tries it again and again.
func (c *Cluster) Restart(ctx context.Context, ids ...int) error {
	c.Kill(ids...)
	var launched []*process
	for _, id := range ids {
		launched = append(launched, c.launch(id))
	}
	for i, p := range launched {
		select {
		case <-p.listening:
		case <-p.ended:
			if !wait.Closed(p.listening) && !read(c, ids[i], func(*machine) bool { return p.diskFailed }) {
				return fmt.Errorf("start broker %d: %w", ids[i], p.err)
			}
		case <-ctx.Done():
			return fmt.Errorf("start broker %d: %w", ids[i], context.Cause(ctx))
		}
	}
	return nil
}

// Join starts spares, and waits until the cluster has registered them.
func (c *Cluster) Join(ctx context.Context, ids ...int) error {
	err := c.Restart(ctx, ids...)
	for _, id := range ids {
		if err == nil {
			err = c.Node(id).Ready(ctx)
		}
	}
	return err
}

// Node returns the latest node on a machine, or nil if that has not started.
func (c *Cluster) Node(id int) *broker.Node {
	if p := read(c, id, func(m *machine) *process { return m.last }); p != nil && wait.Closed(p.listening) {
		return p.node
	}
	return nil
}

// Registered reports whether a broker has been ready since it got its present disk and address.
func (c *Cluster) Registered(id int) bool {
	return read(c, id, func(m *machine) bool { return m.registered })
}

// MayStop says whether it is as expected, and no crash, if a broker refuses to start or stops by itself.
func (c *Cluster) MayStop(id int, may bool) { c.alter(id, "", func(m *machine) { m.mayStop = may }) }

// Exited returns a channel that is closed when a broker's latest process ends.
func (c *Cluster) Exited(id int) <-chan struct{} {
	return read(c, id, func(m *machine) *process { return m.last }).ended
}

// Err returns why a broker's latest process ended, or nil if it is running or ended cleanly.
func (c *Cluster) Err(id int) error { return read(c, id, func(m *machine) error { return m.last.err }) }
