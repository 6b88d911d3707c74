package broker_test

import (
	"errors"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
)

func TestABrokerThatCannotSyncItsDirectoryStartsOnlyOnceItCan(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), faultfs.New(1)
	config, environment := broker.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}, broker.Environment{FS: disk}
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSyncDir && path == dir {
			return syscall.EIO
		}
		return nil
	})
	if _, err := broker.StartIn(environment, config); !errors.Is(err, syscall.EIO) || !strings.Contains(err.Error(), dir) {
		t.Fatalf("the start got %v", err)
	}

	disk.FailWhen(nil)
	started, err := broker.StartIn(environment, config)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(started.Ready(t.Context()), started.Close()); err != nil {
		t.Fatal(err)
	}
}
