package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/machine"
)

const powerCutTimeout = 30 * time.Second

// A Machine describes the simulated machine that each broker runs on. The
// simulated disk holds the whole data directory, the Bolt files and node.json included.
type Machine struct {
	// Seed decides what each power cut keeps of the unsynced writes.
	Seed uint64
	// SyncTime is how long a sync takes, which is when a power cut can undo a
	// write that is on its way to other replicas; 1 ms when 0.
	SyncTime time.Duration
	// ReserveBytes is the room that a broker keeps free of records; the broker's default when 0.
	ReserveBytes int64
	// ScrubBytesPerSecond paces the scrub; the broker's default when 0. See [FastScrub].
	ScrubBytesPerSecond int
	// StorePace is the unit of the pauses in a broker's work on the object store; 10 s when 0.
	StorePace time.Duration
}

// FastScrub is a [Machine.ScrubBytesPerSecond] that checks every small replica about twice a second.
const FastScrub = 256 << 20

func (m Machine) state() machine.State {
	return machine.State{
		Seed: m.Seed, SyncTime: cmp.Or(m.SyncTime, time.Millisecond),
		ReserveBytes: m.ReserveBytes, ScrubBytesPerSecond: m.ScrubBytesPerSecond, StorePace: m.StorePace,
	}
}

// PowerCut stops the brokers at one instant. Of what each had written since it
// started and not synced, any part may be lost, names in directories included.
// It waits until they are gone. A broker that is down is left as it is.
func (c *Cluster) PowerCut(ids ...int) error {
	c.needMachine()
	dying := make(map[int]*Process)
	for _, id := range ids {
		if p, was := c.broker(id).become(down, "power cut"); was.alive() {
			p.signal(syscall.SIGSTOP)
			dying[id] = p
		}
	}
	var errs []error
	for id := range dying {
		errs = append(errs, c.broker(id).publish(func(s *machine.State) { s.PowerOff = true }))
	}
	// They wake only to undo their writes: no further call reaches a disk.
	for _, p := range dying {
		p.Resume()
	}
	ctx, cancel := context.WithTimeout(context.Background(), powerCutTimeout)
	defer cancel()
	for id, p := range dying {
		if err := p.Wait(ctx); ctx.Err() != nil || p.cmd.ProcessState.Exited() {
			errs = append(errs, fmt.Errorf("broker %d did not die of its power cut: %w", id, cmp.Or(err, errors.New("it exited"))))
		}
	}
	return errors.Join(errs...)
}

// SkewClock sets a broker's wall clock ahead of the real one, or behind it if
// skew is negative. Its timers are not affected. The skew outlasts a restart.
func (c *Cluster) SkewClock(id int, skew time.Duration) {
	c.alter(id, fmt.Sprint("clock skew ", skew), func(s *machine.State) { s.ClockSkew = skew })
}

// SetFreeBytes leaves n bytes free on a broker's disk, now and at each restart.
// Files take from that as they grow and give back as they go. A negative n lifts the limit.
func (c *Cluster) SetFreeBytes(id int, n int64) {
	c.alter(id, fmt.Sprint("free bytes ", n), func(s *machine.State) { s.FreeBytes, s.Resizes = n, s.Resizes+1 })
}

// FailWrites makes a broker's writes fail with EIO, until [Cluster.HealDisk]:
// those to paths that contain pathPart, or all if that is empty. A failed write may leave a prefix.
func (c *Cluster) FailWrites(id int, pathPart string) {
	c.alter(id, fmt.Sprintf("fail writes to %q", pathPart), func(s *machine.State) { s.FailWrites = append(s.FailWrites, pathPart) })
}

// FailSyncs is [Cluster.FailWrites] for syncs of files and directories. As on
// Linux, what a failed sync lost can still be read, until a power cut.
func (c *Cluster) FailSyncs(id int, pathPart string) {
	c.alter(id, fmt.Sprintf("fail syncs of %q", pathPart), func(s *machine.State) { s.FailSyncs = append(s.FailSyncs, pathPart) })
}

// HealDisk undoes SetFreeBytes, FailWrites and FailSyncs.
func (c *Cluster) HealDisk(id int) {
	c.alter(id, "heal the disk", func(s *machine.State) {
		s.FreeBytes, s.Resizes, s.FailWrites, s.FailSyncs = -1, s.Resizes+1, nil, nil
	})
}

func (c *Cluster) needMachine() {
	if c.config.Machine == nil {
		panic("cluster: faults of disk, clock and power need Config.Machine")
	}
}

func (c *Cluster) alter(id int, event string, change func(*machine.State)) {
	c.needMachine()
	c.note(event, id)
	if err := c.broker(id).publish(change); err != nil {
		// Going on would let a test pass without its fault.
		panic(fmt.Sprintf("cluster: %s on broker %d: %v", event, id, err))
	}
}

func (b *broker) publish(change func(*machine.State)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.machine)
	return machine.Publish(b.machinePath(), b.machine)
}

func (b *broker) machinePath() string { return b.dir + ".machine" }

// powerOn gives each boot of each broker a seed of its own.
func (b *broker) powerOn() error {
	return b.publish(func(s *machine.State) { s.PowerOff, s.Seed = false, s.Seed*31+uint64(b.id) })
}
