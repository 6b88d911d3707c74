//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
)

// A smallDisk is a file system of its own, on which the kernel refuses a write that does not fit.
type smallDisk struct {
	dir       string
	peakBytes atomic.Int64
}

// newSmallDisk mounts a tmpfs in the mount namespace of a child, through which others reach it. So it goes with
// the child, however the test ends, and needs no privilege where users may have namespaces.
func newSmallDisk(t *testing.T, bytes int64) *smallDisk {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("a small disk needs Linux's mount namespaces")
	}
	dir, args := tempDir(t), []string{"--mount"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user")
	}
	const script = `mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && exec sleep infinity`
	holder := spawn(t, exec.Command("unshare", append(args, "sh", "-c", script, "sh", fmt.Sprint(bytes), dir)...))
	holder.awaitOutput(t, "mounted")
	d := &smallDisk{dir: fmt.Sprintf("/proc/%d/root%s", holder.Pid(), dir)}
	size, _, err := d.measure()
	testkit.Must(t, err)
	if size >= bytes+int64(os.Getpagesize()) {
		t.Fatalf("the disk has %d bytes, want %d", size, bytes)
	}
	watcher := wait.NewTasks()
	t.Cleanup(watcher.Close)
	watcher.Go(func(ctx context.Context) {
		for wait.Sleep(ctx, 10*time.Millisecond) {
			d.peakBytes.Store(max(d.peakBytes.Load(), d.usedBytes()))
		}
	})
	return d
}

func (d *smallDisk) measure() (size, used int64, err error) {
	var stat syscall.Statfs_t
	err = syscall.Statfs(d.dir, &stat)
	return int64(stat.Blocks * uint64(stat.Bsize)), int64((stat.Blocks - stat.Bfree) * uint64(stat.Bsize)), err
}

// usedBytes is 0 once the disk has gone.
func (d *smallDisk) usedBytes() int64 {
	_, used, _ := d.measure()
	return used
}
