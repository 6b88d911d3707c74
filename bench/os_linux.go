package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }

// createDirect creates a file whose writes pass the page cache by.
func createDirect(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o644)
	if errors.Is(err, unix.EINVAL) {
		return nil, errors.ErrUnsupported
	}
	return f, err
}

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
	dir := fmt.Sprint("/proc/", pid)
	var name string
	if name, u.cpu, err = readStat(dir + "/stat"); err != nil {
		return u, err
	}
	if name == "java" {
		threads, _ := filepath.Glob(dir + "/task/*/stat") // The pattern is well formed.
		for _, thread := range threads {
			if name, cpu, err := readStat(thread); err == nil && strings.Contains(name, "Compiler") { // Threads come and go.
				u.compilerCPU += cpu
			}
		}
	}
	_, _ = fmt.Sscan(procField(dir+"/io", "write_bytes"), &u.writtenBytes) // Not every kernel counts them.
	memory := procField(dir+"/status", "VmRSS") + " " + procField(dir+"/status", "VmHWM")
	if _, err := fmt.Sscanf(memory, "%d kB %d kB", &u.residentBytes, &u.peakBytes); err != nil {
		return u, fmt.Errorf("read the memory of process %d: %w", pid, err)
	}
	u.residentBytes, u.peakBytes = u.residentBytes<<10, u.peakBytes<<10
	return u, nil
}

// readStat reads the stat file of a process or a thread.
func readStat(path string) (name string, cpu time.Duration, err error) {
	stat, err := os.ReadFile(path)
	if err != nil {
		return "", 0, err
	}
	// After the name come the fields from 3 on: utime is 14 and stime 15. A tick is 10 ms.
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := bytes.Fields(stat[nameEnd+1:])
	var user, system int64
	_, err = fmt.Sscanf(fmt.Sprintf("%s %s", fields[11], fields[12]), "%d %d", &user, &system)
	return string(stat[bytes.IndexByte(stat, '(')+1 : nameEnd]), time.Duration(user+system) * 10 * time.Millisecond, err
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
