package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }

// flushDisks returns once nothing is left to write, on any disk.
func flushDisks() { syscall.Sync() }

// evict drops what is synced of a file from the page cache.
func evict(f *os.File) error { return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }

// nap may end early. It avoids Go's timers, which here round a short sleep up to a millisecond.
func nap(d time.Duration) {
	span := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&span, nil)
}

func processUsage(pid int) (u usage, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return u, err
	}
	// After the name come the fields from 3 on: utime is 14, stime 15 and rss 24. A tick is 10 ms.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	peak := procField(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
	var user, system, pages, peakKiB int64
	_, err = fmt.Sscanf(fmt.Sprintf("%s %s %s %s", fields[11], fields[12], fields[21], peak), "%d %d %d %d", &user, &system, &pages, &peakKiB)
	_, _ = fmt.Sscan(procField(fmt.Sprintf("/proc/%d/io", pid), "write_bytes"), &u.writtenBytes) // Not every kernel counts them.
	return usage{time.Duration(user+system) * 10 * time.Millisecond, pages * int64(os.Getpagesize()), peakKiB << 10, u.writtenBytes}, err
}

// resetPeak lowers a process's peak memory to what it has now.
func resetPeak(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

// hardware returns zero values for what it cannot find out.
func hardware() (cpu string, memoryBytes int64) {
	_, _ = fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &memoryBytes)
	return procField("/proc/cpuinfo", "model name"), memoryBytes << 10
}

// procField returns what follows "name:" in a file, or nothing.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
