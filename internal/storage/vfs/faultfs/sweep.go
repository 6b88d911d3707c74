package faultfs

import (
	"fmt"
	"iter"
	"sync"
	"syscall"
)

// Mishap is what befalls one call of a Trial.
type Mishap string

// The mishaps.
const (
	CutPower Mishap = "a power cut"
	KillAll  Mishap = "a kill"
	// FailOnce fails the call with EIO, and no other.
	FailOnce Mishap = "a failure"
	// FailAndFill is FailOnce, after which the disk is full until Heal.
	FailAndFill Mishap = "a failure and a full disk"
)

// Mishaps lists them all.
var Mishaps = []Mishap{CutPower, KillAll, FailOnce, FailAndFill}

// A Trial is a new Disk, on which a mishap befalls the nth call after Arm.
type Trial struct {
	*Disk
	Mishap Mishap

	n    int
	seed uint64

	mu        sync.Mutex
	calls     int
	victim    string
	processes []*FS
}

// Sweep yields a trial for the first call, then for the second and so on, until one
// ends before its call is made. Each is closed after its turn.
func Sweep(mishap Mishap, seed uint64) iter.Seq[*Trial] { return SweepEvery(1, 1, mishap, seed) }

// SweepEvery is Sweep for the call first, and then for every stride calls.
func SweepEvery(first, stride int, mishap Mishap, seed uint64) iter.Seq[*Trial] {
	return func(yield func(*Trial) bool) {
		for n, more := first, true; more; n += stride {
			t := &Trial{Disk: NewDisk(seed<<32 | uint64(n)), Mishap: mishap, n: n, seed: seed}
			more = yield(t) && t.Struck()
			_ = t.Close() // Nobody reads what its power cut leaves.
		}
	}
}

// Boot is Disk.Boot for a process that KillAll ends.
func (t *Trial) Boot() *FS {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = append(t.processes, t.Disk.Boot())
	return t.processes[len(t.processes)-1]
}

// Arm starts to count calls.
func (t *Trial) Arm() { t.FailWhen(t.strike) }

// Heal ends the count, and gives the disk room.
func (t *Trial) Heal() {
	t.FailWhen(nil)
	t.SetFreeBytes(-1)
}

// Struck reports whether the mishap has happened.
func (t *Trial) Struck() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.victim != ""
}

func (t *Trial) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return fmt.Sprintf("seed %d, %s at call %d (%s)", t.seed, t.Mishap, t.n, t.victim)
}

func (t *Trial) strike(op Op, path string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls++
	if t.calls != t.n {
		return nil
	}
	t.victim = fmt.Sprint(op, " ", path)
	switch t.Mishap {
	case CutPower:
		return t.PowerCut()
	case KillAll:
		for _, p := range t.processes {
			p.Kill()
		}
		return nil
	case FailAndFill:
		t.SetFreeBytes(0)
	case FailOnce:
	}
	return syscall.EIO
}
