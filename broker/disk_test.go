package broker_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestABrokerThatCannotSyncItsDirectoryStartsOnlyOnceItCan(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), faultfs.New(1)
	config, environment := broker.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: testkit.Quiet}, broker.Environment{FS: disk}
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
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(started.Ready(t.Context()), started.Close()))
}
