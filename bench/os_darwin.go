package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// maxRSSUnitBytes is the unit of Rusage.Maxrss.
const maxRSSUnitBytes = 1

// syncData uses F_FULLFSYNC, the only call here that reaches the medium.
func syncData(f *os.File) error { return f.Sync() }

// flushDisks keeps the last run's writes and deletes from slowing the next.
func flushDisks() { _ = syscall.Sync() }

// processUsage returns the CPU time that a running process has used, and its resident memory.
func processUsage(pid int) (cpu time.Duration, residentBytes int64, err error) {
	out, err := exec.Command("ps", "-o", "time=,rss=", "-p", fmt.Sprint(pid)).Output()
	if err != nil {
		return 0, 0, err
	}
	var minutes, seconds float64
	_, err = fmt.Sscanf(string(out), "%f:%f %d", &minutes, &seconds, &residentBytes)
	return time.Duration((60*minutes + seconds) * float64(time.Second)), residentBytes * 1024, err
}
