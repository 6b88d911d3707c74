package broker_test

import (
	"errors"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	inner "github.com/millpond-log/millpond/internal/node"
	"github.com/millpond-log/millpond/internal/vfs/faultfs"
)

func TestABrokerThatCannotSyncItsDirectoryStartsOnlyOnceItCan(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), faultfs.New(1)
	options := inner.Options{
		Config:      inner.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)},
		Environment: inner.Environment{FS: disk},
	}
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSyncDir && path == dir {
			return syscall.EIO
		}
		return nil
	})
	if _, err := inner.Start(options); !errors.Is(err, syscall.EIO) || !strings.Contains(err.Error(), dir) {
		t.Fatalf("the start got %v", err)
	}

	disk.FailWhen(nil)
	started, err := inner.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(started.Ready(t.Context()), started.Close()); err != nil {
		t.Fatal(err)
	}
}
