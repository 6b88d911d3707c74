package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/millpond-log/millpond/test/cluster/internal/machine"
	"github.com/millpond-log/millpond/test/cluster/internal/probe"
)

type brokerState int

const (
	down brokerState = iota
	running
	paused
	crashed // Down without having been told to.
)

func (s brokerState) alive() bool { return s == running || s == paused }

// A broker is one member of the cluster, through all the processes that run it.
type broker struct {
	id      int
	listen  string
	dir     string
	logPath string
	conn    *grpc.ClientConn // Goes straight to listen, past the proxies.

	mu      sync.Mutex
	process *Process
	state   brokerState
	role    role
	machine machine.State
	crashes []error
}

func newBroker(id int, listen, parent string, dial func(context.Context, string) (net.Conn, error)) (*broker, error) {
	conn, err := probe.Connect(listen, dial)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(parent, fmt.Sprintf("broker-%d", id))
	return &broker{id: id, listen: listen, dir: dir, logPath: dir + ".log", conn: conn}, nil
}

// Kill ends the brokers with SIGKILL and waits until they are gone. One that is down stays down.
func (c *Cluster) Kill(ids ...int) {
	// All get the signal before any is waited for, so that they die together.
	var dying []*Process
	for _, id := range ids {
		if p, was := c.broker(id).become(down, "SIGKILL"); was.alive() {
			p.kill()
			dying = append(dying, p)
		}
	}
	for _, p := range dying {
		<-p.Done()
	}
}

// Stop sends a broker SIGTERM and waits for it to exit. It fails unless the exit code is 0.
func (c *Cluster) Stop(ctx context.Context, id int) error {
	p, was := c.broker(id).become(down, "SIGTERM")
	if !was.alive() {
		return fmt.Errorf("stop broker %d: it is down", id)
	}
	if err := p.Stop(ctx); err != nil {
		return fmt.Errorf("stop broker %d: %w", id, err)
	}
	return nil
}

// Pause freezes a broker with SIGSTOP. Its sockets stay open, as in a long stall of its machine.
func (c *Cluster) Pause(id int) {
	if p, was := c.broker(id).become(paused, "SIGSTOP"); was == running {
		p.Pause()
	}
}

// Resume lets a paused broker carry on.
func (c *Cluster) Resume(id int) {
	if p, was := c.broker(id).become(running, "SIGCONT"); was == paused {
		p.Resume()
	}
}

// Restart starts the brokers again on their data, killing any that are not
// down. It waits until they accept calls, but not until they have caught up:
// for that, see [Cluster.WaitHealthy].
func (c *Cluster) Restart(ctx context.Context, ids ...int) error {
	c.Kill(ids...)
	for _, id := range ids {
		b := c.broker(id)
		if c.config.Machine != nil {
			if err := b.powerOn(); err != nil {
				return fmt.Errorf("start broker %d: %w", id, err)
			}
		}
		if err := b.start(c.command(b)); err != nil {
			return fmt.Errorf("start broker %d: %w", id, err)
		}
	}
	for _, id := range ids {
		b := c.broker(id)
		err := c.poll(ctx, fmt.Sprintf("broker %d to listen", id), func(ctx context.Context) error {
			_, err := grpc_health_v1.NewHealthClient(b.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Running lists the brokers that are neither down nor paused.
func (c *Cluster) Running() []int {
	var ids []int
	for _, b := range c.brokers {
		if state, _ := b.check(); state == running && b.currentRole() == member {
			ids = append(ids, b.id)
		}
	}
	return ids
}

// Crashes reports every exit so far that the caller did not ask for, and any
// invariant that a broker has found violated.
func (c *Cluster) Crashes() []error {
	var all []error
	for _, b := range c.brokers {
		_, crashes := b.check()
		all = append(all, crashes...)
		if err := b.violation(); err != nil {
			all = append(all, err)
		}
	}
	return all
}

func (b *broker) start(cmd *exec.Cmd) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state.alive() {
		return errors.New("another call has just started it")
	}
	log, err := b.openLog()
	if err != nil {
		return err
	}
	defer log.Close()
	b.note("start")
	cmd.Stdout, cmd.Stderr = log, log
	p, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	b.process, b.state = p, running
	if b.role == spare {
		b.role = member
	}
	return nil
}

// become records the state that a signal is about to bring. A broker that is down stays down.
func (b *broker) become(state brokerState, signal string) (p *Process, was brokerState) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noticeCrash()
	was = b.state
	if was.alive() {
		b.state = state
		b.note(signal)
	}
	return b.process, was
}

func (b *broker) check() (state brokerState, crashes []error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noticeCrash()
	return b.state, b.crashes
}

func (b *broker) current() *Process {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.process
}

// noticeCrash needs b.mu held.
func (b *broker) noticeCrash() {
	if !b.state.alive() {
		return
	}
	select {
	case <-b.process.Done():
		if code := b.process.cmd.ProcessState.ExitCode(); b.role == forgotten && (code == 0 || code == 1) {
			b.state = down
			return
		}
		b.state = crashed
		b.crashes = append(b.crashes, fmt.Errorf("broker %d exited by itself: %v", b.id, b.process.cmd.ProcessState))
	default:
	}
}
