package cluster

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

// A Process is a child process that cannot outlive its parent. Brokers run as
// one, and so can the service under test.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // Set before done closes.
}

// StartProcess starts cmd in a process group of its own, which is killed when
// the calling process ends. Do not call cmd.Wait.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	j, err := theJanitor()
	if err != nil {
		return nil, err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = time.Second // Or a grandchild that holds the output open would block Wait.
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	watchErr := j.watch(p.Pid())
	go func() {
		p.err = cmd.Wait()
		j.forget(p.Pid())
		close(p.done)
	}()
	if watchErr != nil {
		p.Kill()
		return nil, watchErr
	}
	return p, nil
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns what [exec.Cmd.Wait] does. If ctx ends first, it kills the process.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		p.Kill()
		return fmt.Errorf("killed process %d, which had not exited: %w", p.Pid(), context.Cause(ctx))
	}
}

// Stop sends SIGTERM, resumes the process if it is paused, and calls Wait.
func (p *Process) Stop(ctx context.Context) error {
	p.signal(syscall.SIGTERM)
	p.Resume()
	return p.Wait(ctx)
}

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.kill()
	<-p.done
}

// Pause sends SIGSTOP to a running process and waits until all its threads have stopped.
func (p *Process) Pause() {
	p.signal(syscall.SIGSTOP)
	// The kernel reports a stop once, so a second Pause finds nothing: hence the deadline.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		pid, err := syscall.Wait4(p.Pid(), nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		if pid != 0 && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}

// Resume sends SIGCONT.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) kill() { p.signal(syscall.SIGKILL) }

func (p *Process) signal(sig syscall.Signal) {
	_ = p.cmd.Process.Signal(sig) // It fails only if the process is gone.
}
