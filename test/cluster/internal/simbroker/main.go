// Simbroker is the broker on a simulated machine, whose disk, clock and power
// the harness controls.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/tools/brokercmd"
	"github.com/millpond-log/millpond/test/cluster/internal/machine"
)

// idlePoll is how soon a broker that is doing nothing notices a power cut.
const idlePoll = 25 * time.Millisecond

// journalFileBytes keeps the journal small, so that faults meet it while it is recycled.
const journalFileBytes = 512 << 10

func main() {
	os.Exit(brokercmd.Main(start))
}

func start(config broker.Config) (brokercmd.Node, error) {
	follower, err := machine.Follow(os.Getenv(machine.PathVariable))
	if err != nil {
		return nil, fmt.Errorf("this build of the broker runs only under test/cluster: %w", err)
	}
	state, err := follower.Latest()
	if err != nil {
		return nil, err
	}
	s := &simulation{follower: follower, disk: faultfs.New(state.Seed, faultfs.SkipRealSync())}
	s.disk.FailWhen(s.beforeDiskCall)
	go func() { // It ends with the process.
		for range time.Tick(idlePoll) {
			s.current()
		}
	}()
	return broker.StartIn(broker.Environment{
		FS: s.disk, Now: s.now, ReserveBytes: state.ReserveBytes, ScrubBytesPerSecond: state.ScrubBytesPerSecond,
		JournalFileBytes: journalFileBytes, StorePace: state.StorePace,
	}, config)
}

type simulation struct {
	disk *faultfs.FS

	mu       sync.Mutex
	follower *machine.Follower
	resizes  int
}

// current returns the machine's state. Once the power is off it never returns, to any caller.
func (s *simulation) current() machine.State {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, err := s.follower.Latest()
	if err != nil {
		panic(err)
	}
	if state.PowerOff {
		if err := s.disk.PowerCut(); err != nil {
			panic(err)
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // A process may always signal itself.
		select {}
	}
	if state.Resizes != s.resizes {
		s.resizes = state.Resizes
		s.disk.SetFreeBytes(state.FreeBytes)
	}
	return state
}

func (s *simulation) now() time.Time {
	return time.Now().Add(s.current().ClockSkew)
}

func (s *simulation) beforeDiskCall(op faultfs.Op, path string) error {
	state := s.current()
	var failing []string
	switch op {
	case faultfs.OpWrite:
		failing = state.FailWrites
	case faultfs.OpSync, faultfs.OpSyncDir:
		time.Sleep(state.SyncTime)
		failing = s.current().FailSyncs
	}
	if slices.ContainsFunc(failing, func(part string) bool { return strings.Contains(path, part) }) {
		return syscall.EIO
	}
	return nil
}
