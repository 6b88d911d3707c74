package segment

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// failOn makes one kind of call fail for the paths that have a prefix.
func (n *node) failOn(failing faultfs.Op, prefix string) {
	n.disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == failing && strings.HasPrefix(path, prefix) {
			return syscall.EIO
		}
		return nil
	})
}

// replace puts another entry in place of a log's last. Only its segment has the new one.
func (n *node) replace(name string) error {
	last := len(n.acknowledged[name])
	n.acknowledged[name] = n.acknowledged[name][: last-1 : last-1]
	n.term++
	if err := n.logs[name].TruncateFrom(uint64(last)); err != nil {
		return err
	}
	return n.write(name, journal.MaxRecordBytes)
}

func TestALogThatCannotBeSyncedKeepsNoOtherFromTruncatingOrReopening(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a", "b", "c")
	for range 2 {
		testkit.Must(t, n.write("a", 100), n.write("b", 100), n.write("c", 100))
	}
	n.failOn(faultfs.OpSync, "/logs/a")
	testkit.Must(t, n.replace("b"), n.logs["c"].Close())
	n.wantAcknowledged("c")
	testkit.Must(t, n.replace("c"))

	n.loseSegments("a")
	disk.FailWhen(nil)
	n.restart()
	n.wantWhole("a", "b", "c")
}

func (n *node) wantWhole(names ...string) {
	n.t.Helper()
	for _, name := range names {
		if loss := n.wantAcknowledged(name); loss != nil {
			n.t.Fatalf("log %s has lost %+v", name, loss)
		}
	}
}

// withoutLogA cannot open the segments of the log "a".
type withoutLogA struct{ vfs.FS }

func (f withoutLogA) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if strings.HasPrefix(path, "/logs/a/") && strings.HasSuffix(path, segmentSuffix) {
		return nil, syscall.EACCES
	}
	return f.FS.Open(path, mode)
}

func TestAMishapAtEveryCallBesideALogThatCannotBeRedoneLosesNothing(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 3) {
			n := newNode(t, trial.Disk, trial.Boot(), 0, "a", "b")
			testkit.Must(t, n.write("a", 600), n.write("b", 600), n.write("a", 600), n.write("b", 600))
			n.loseSegments("a", "b")
			replaceB := func() error {
				if err := n.boot(withoutLogA{trial.Boot()}, 0, true); err != nil {
					return err
				}
				if _, err := n.open("b"); err != nil {
					return err
				}
				return n.replace("b")
			}
			trial.Arm()
			err := replaceB()
			trial.Heal()
			n.t = labelled{t, fmt.Sprint(trial)}
			if !trial.Struck() {
				testkit.Must(n.t, err)
			} else if err != nil {
				// The next process goes on from whatever that one left.
				n.acknowledged["b"] = append(n.acknowledged["b"][:1], Entry{})
				testkit.Must(n.t, replaceB())
			}
			testkit.Must(n.t, trial.PowerCut())
			n.restart()
			n.wantWhole("a", "b")
		}
	}
}

func TestRecordsOutlastABaseThatCannotBeReadForAWhile(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a", "b")
	testkit.Must(t, n.write("a", 100), n.write("b", 100))
	n.loseSegments("a", "b")
	n.failOn(faultfs.OpRead, "/logs/a/"+baseName)
	n.restart()
	n.wantWhole("b")
	testkit.Must(t, n.replace("b"))
	disk.FailWhen(nil)
	n.wantWhole("a")
}

// The journal cannot put back what the failed sync dropped, and the page cache still shows it.
func TestADamagedRecordAfterAFailedSyncIsNotTakenForDurable(t *testing.T) {
	for seed := range uint64(10) {
		disk := faultfs.NewDisk(seed)
		n := newNode(labelled{t, fmt.Sprint("seed ", seed)}, disk, disk.Boot(), 0, "a")
		testkit.Must(t, n.write("a", 1000))
		n.flipInJournal(n.acknowledged["a"][0])
		n.failOn(faultfs.OpSync, "/logs/a")
		testkit.WantError(t, n.logs["a"].Close(), syscall.EIO)
		disk.FailWhen(nil)
		n.wantWhole("a")
		testkit.Must(t, disk.PowerCut())
		n.restart()
		n.wantWhole("a")
	}
}
