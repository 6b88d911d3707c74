package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// syncData uses F_FULLFSYNC, the only call here that reaches the medium.
func syncData(f *os.File) error { return f.Sync() }

// createDirect creates a file whose writes pass the page cache by.
func createDirect(path string) (*os.File, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1); err != nil {
		return nil, errors.Join(errors.ErrUnsupported, err, f.Close())
	}
	return f, nil
}

// flushDisks may return before the writes are done, which flatters a system that does not sync.
func flushDisks() { _ = syscall.Sync() }

// evict does nothing: only root can empty the cache here.
func evict(*os.File) error { return nil }

func nap(d time.Duration) { time.Sleep(d) }

// processUsage gives the present memory as the peak, which ps does not know.
func processUsage(pid int) (usage, error) {
	out, err := exec.Command("ps", "-o", "time=,rss=", "-p", fmt.Sprint(pid)).Output()
	if err != nil {
		return usage{}, err
	}
	var minutes, seconds float64
	var residentKiB int64
	_, err = fmt.Sscanf(string(out), "%f:%f %d", &minutes, &seconds, &residentKiB)
	cpu := time.Duration((60*minutes + seconds) * float64(time.Second))
	return usage{cpu: cpu, residentBytes: residentKiB << 10, peakBytes: residentKiB << 10}, err
}

func resetPeak(int) error { return nil }

// hardware returns zero values for what it cannot find out.
func hardware() (cpu string, memoryBytes int64) {
	cpu, _ = unix.Sysctl("machdep.cpu.brand_string")
	memory, _ := unix.SysctlUint64("hw.memsize")
	return cpu, int64(memory)
}
