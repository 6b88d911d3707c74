package main

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"time"
)

// maxRSSUnitBytes is the unit of Rusage.Maxrss.
const maxRSSUnitBytes = 1024

func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }

// flushDisks keeps the last run's writes and deletes from slowing the next.
func flushDisks() { syscall.Sync() }

// processUsage returns the CPU time that a running process has used, and its resident memory.
func processUsage(pid int) (cpu time.Duration, residentBytes int64, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	// After the name come the fields from 3 on: utime is 14, stime 15 and rss 24. A tick is 10 ms.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	var user, system, pages int64
	_, err = fmt.Sscanf(fmt.Sprintf("%s %s %s", fields[11], fields[12], fields[21]), "%d %d %d", &user, &system, &pages)
	return time.Duration(user+system) * 10 * time.Millisecond, pages * int64(os.Getpagesize()), err
}
