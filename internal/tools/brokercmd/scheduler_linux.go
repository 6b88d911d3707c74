package brokercmd

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	kernelTimerSlack = 50 * time.Microsecond
	// timerSlack lets the kernel wake the monitor later. Go's own timers are no more exact than this on Linux.
	timerSlack = time.Millisecond
)

// loosenTimers keeps a slack that somebody has chosen, as systemd's TimerSlackNSec does.
func loosenTimers() {
	if slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil && time.Duration(slack) == kernelTimerSlack {
		// New threads inherit it. A program that links cgo is refused, and only spends more CPU time.
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
	}
}
