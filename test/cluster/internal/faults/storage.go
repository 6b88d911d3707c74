package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/damage"
)

// maxFlips is how many files of one broker a step damages.
const maxFlips = 3

// flipIn damages files of a kind, on a broker that is running or one that is down.
func flipIn(kind cluster.FileKind) func(*turn) error {
	return func(t *turn) error {
		var flips []cluster.Flip
		id, whileDown := t.victim(), t.random.IntN(2) == 0
		isBolt := kind == cluster.MetadataDB || kind == cluster.VotesDB
		err := t.holding(id, func() (err error) {
			if whileDown {
				t.Kill(id)
			}
			// A Bolt file is checked, and written afresh, only at start.
			if flips, err = t.flipSome(id, kind); err == nil && (whileDown || isBolt) {
				t.linger()
				err = t.Restart(t.ctx, id)
			}
			return err
		})
		if err == nil && !isBolt {
			err = t.awaitRepair(id, flips)
		}
		if err != nil {
			return err
		}
		return t.awaitHealth()
	}
}

func (t *turn) flipSome(id int, kind cluster.FileKind) (flips []cluster.Flip, err error) {
	disk := t.Disk(id)
	paths := damage.Files(disk, t.Dir(id), string(kind))
	t.random.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	for _, path := range paths[:min(len(paths), 1+t.random.IntN(maxFlips))] {
		// Damage near the end of a log is the hardest to tell from a torn write.
		if siblings := damage.Files(disk, filepath.Dir(path), string(kind)); len(siblings) > 0 && t.random.IntN(2) == 0 {
			path = siblings[len(siblings)-1]
		}
		if slices.ContainsFunc(flips, func(f cluster.Flip) bool { return f.Path == path }) {
			continue
		}
		var flip cluster.Flip
		offset, err := damage.PickByte(disk, path, t.random)
		if err == nil {
			flip, err = t.FlipBit(id, path, offset, t.random.IntN(8))
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
			continue // It is empty, or was trimmed away just now.
		} else if err != nil {
			return nil, err
		}
		flips = append(flips, flip)
	}
	return flips, nil
}

func (t *turn) awaitRepair(id int, flips []cluster.Flip) error {
	return t.retry("a repair", func(context.Context) error {
		for _, flip := range flips {
			if !flip.Repaired() && !isOpenSidecar(t.Disk(id), flip.Path) && slices.Contains(t.IDs(), id) {
				return fmt.Errorf("byte %d of %s is still damaged", flip.Offset, flip.Path)
			}
		}
		return nil
	})
}

// isOpenSidecar reports whether a file is the sidecar of a log's last segment. That
// holds nothing that the segment does not, and is replaced only by the next checkpoint.
func isOpenSidecar(disk vfs.FS, path string) bool {
	name, isSidecar := strings.CutSuffix(path, ".ckpt")
	segments := damage.Files(disk, filepath.Dir(path), string(cluster.Segment))
	return isSidecar && len(segments) > 0 && segments[len(segments)-1] == name+".log"
}

// soleFounder returns the broker, if there is one, whose command line names no other. With an empty disk it founds a cluster.
func (t *turn) soleFounder() []int {
	if t.schedule.Brokers == 1 {
		return []int{1}
	}
	return nil
}

func (t *turn) wipe() error {
	id := t.victim(t.soleFounder()...)
	if err := t.bounce(id, func() error { return t.Wipe(id) }); err != nil {
		return err
	}
	return t.awaitHealth()
}

// breakDisk fails calls on some of a broker's paths for the step's time. The power is
// then cut, which shows whether the broker took for durable what the disk had lost.
func (t *turn) breakDisk(fail func(id int, pathPart string)) error {
	id, pathPart := t.victim(), pick(t.random, []string{"", ".db", "/logs", ".log", ".ckpt", "/journal"})
	// A broker that cannot sync its votes refuses to start, and only a simulated one has a supervisor.
	mustKeepRunning := t.sim == nil && (pathPart == "" || pathPart == ".db")
	if mustKeepRunning {
		t.busy[id].Lock()
	}
	fail(id, pathPart)
	t.linger()
	t.HealDisk(id)
	if mustKeepRunning {
		t.busy[id].Unlock()
	}
	t.step.For = 0
	if err := t.bounce(id, func() error { return t.PowerCut(id) }); err != nil {
		return err
	}
	return t.awaitHealth()
}

func (t *turn) failWrites() error { return t.breakDisk(t.FailWrites) }
func (t *turn) failSyncs() error  { return t.breakDisk(t.FailSyncs) }

func (t *turn) slowDisk() error {
	id := t.victim()
	t.sim.SlowDisk(id, pick(t.random, []time.Duration{50 * time.Millisecond, 600 * time.Millisecond, 5 * time.Second}))
	t.linger()
	t.sim.SlowDisk(id, t.schedule.syncTime())
	return nil
}

// fillDisk ends with no restart: a broker is to carry on by itself once there is room.
func (t *turn) fillDisk() error {
	id := t.victim()
	t.SetFreeBytes(id, t.random.Int64N(8<<10))
	t.linger()
	t.HealDisk(id)
	return t.awaitHealth()
}
