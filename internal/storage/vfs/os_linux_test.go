package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	// As virtiofs reports it.
	if free := freeBytes(&unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Bavail: 10}); free != 10*4096 {
		t.Errorf("%d bytes are free", free)
	}
}

func TestAFileSystemThatReportsNoSizeIsNotFull(t *testing.T) {
	// Like ramfs and some FUSE file systems, it has 0 blocks.
	if free, err := OS.FreeBytes("/proc"); err != nil || free != unsizedBytes {
		t.Errorf("%d bytes are free, %v", free, err)
	}
}

// unprivileged runs work on a thread that has to obey the modes of files, even if the test runs as root.
func unprivileged(work func() error) error {
	const nobody = 65534
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine.
		if os.Geteuid() == 0 {
			_ = unix.Setfsuid(nobody) // It reports no failure. The caller checks the effect.
		}
		result <- work()
	}()
	return <-result
}

func TestADirectoryIsMadeAndFoundUnderAParentThatCannotBeListed(t *testing.T) {
	parent, err := os.MkdirTemp("", "millpond-parent-")
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, os.Chmod(parent, 0o700), os.RemoveAll(parent)) })
	dir := filepath.Join(parent, "data")
	for _, mode := range []fs.FileMode{0o333, 0o111} { // The second is 0711 to all but the owner.
		testkit.Must(t, os.Chmod(parent, mode))
		err := unprivileged(func() error { return OS.SyncDir(parent) })
		if !errors.Is(err, fs.ErrPermission) {
			t.Fatalf("a sync of a parent of mode %v gave %v", mode, err)
		}
		testkit.Must(t, unprivileged(func() error { return MkdirDurable(OS, dir) }))
	}
}
