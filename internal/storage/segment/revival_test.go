package segment

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// forEachSeed runs a history on nodes whose power cuts keep different writes. files is the node's process.
func forEachSeed(t *testing.T, logs []string, history func(n *node, files *faultfs.FS)) {
	for seed := range uint64(40) {
		disk := faultfs.NewDisk(seed)
		files := disk.Boot()
		history(newNode(labelled{t, fmt.Sprint("seed ", seed)}, disk, files, 0, logs...), files)
	}
}

// flipInJournal damages the journal's copy of an entry.
func (n *node) flipInJournal(e Entry) {
	n.edit(journalDir+"/0", func(b []byte) []byte {
		b[bytes.Index(b, e.Body[:100])] ^= 1
		return b
	})
}

func (n *node) wantWholeAfterAPowerCut(names ...string) {
	n.t.Helper()
	n.disk.FailWhen(nil)
	testkit.Must(n.t, n.disk.PowerCut())
	n.restart()
	n.wantWhole(names...)
}

func TestRecordsPastALostTailAreNotRevived(t *testing.T) {
	forEachSeed(t, []string{"a"}, func(n *node, _ *faultfs.FS) {
		testkit.Must(n.t, n.write("a", 1000), n.write("a", 1000), n.write("a", 1000))
		n.loseSegments("a")
		n.flipInJournal(n.acknowledged["a"][1])
		n.journalRefuses = true
		n.restart()
		n.journalRefuses = false
		n.acknowledged["a"] = n.acknowledged["a"][:1]
		if n.wantAcknowledged("a") == nil {
			n.t.Fatalf("the log reports no loss")
		}
		testkit.Must(n.t, n.write("a", journal.MaxRecordBytes))
		n.wantWholeAfterAPowerCut("a")
	})
}

func TestARecordWhoseCommitFailedIsNotRevived(t *testing.T) {
	forEachSeed(t, []string{"a"}, func(n *node, _ *faultfs.FS) {
		n.failOn(faultfs.OpSync, "/")
		testkit.WantError(n.t, n.write("a", 100), syscall.EIO)
		n.disk.FailWhen(nil)
		n.journalRefuses = true
		testkit.WantError(n.t, n.recycle(), syscall.EIO)
		n.journalRefuses = false
		testkit.Must(n.t, n.logs["a"].Close())
		n.wantWhole("a")
		n.term++
		testkit.Must(n.t, n.write("a", journal.MaxRecordBytes))
		n.wantWholeAfterAPowerCut("a")
	})
}

func TestRecordsUnderAHeaderThatWasNeverSyncedAreNotRevived(t *testing.T) {
	forEachSeed(t, []string{"a"}, func(n *node, files *faultfs.FS) {
		testkit.Must(n.t, n.write("a", 100), n.write("a", 100))
		n.disk.FailWhen(func(op faultfs.Op, path string) error {
			if op == faultfs.OpSync && strings.HasPrefix(path, journalDir) {
				files.Kill()
			}
			return nil
		})
		if n.journal.Close() == nil {
			n.t.Fatalf("the process outlived the sync of the header")
		}
		n.disk.FailWhen(nil)
		n.journalRefuses = true
		n.restart()
		n.journalRefuses = false
		n.wantWhole("a")
		testkit.Must(n.t, n.replace("a"))
		n.wantWholeAfterAPowerCut("a")
	})
}

func TestALogWhoseRemovalWasKilledComesBackWholeOrNotAtAll(t *testing.T) {
	forEachSeed(t, []string{"a"}, func(n *node, files *faultfs.FS) {
		testkit.Must(n.t, n.write("a", 100), files.Remove("/logs/a/"+baseName))
		files.Kill()
		n.restart()
		testkit.Must(n.t, n.disk.PowerCut())
		n.restart()
		if _, err := n.open("a"); !errors.Is(err, fs.ErrNotExist) {
			n.wantWhole("a")
		}
	})
}

func TestACheckpointDoesNotDependOnTheJournal(t *testing.T) {
	forEachSeed(t, []string{"a"}, func(n *node, _ *faultfs.FS) {
		testkit.Must(n.t, n.write("a", 100), n.logs["a"].SaveCheckpoint(makeCheckpoint(1, 1)))
		testkit.Must(n.t, n.disk.PowerCut(), n.disk.Raw().RemoveAll(journalDir))
		n.restart()
		n.wantAcknowledged("a")
	})
}

func TestAMissingSegmentThatHasRecordsIsALoss(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a")
	testkit.Must(t, n.write("a", 100), n.logs["a"].Roll(), n.write("a", 100))
	testkit.Must(t, disk.PowerCut(), disk.Raw().Remove("/logs/a/"+segmentName(2)))
	held, err := journal.Read(disk.Raw(), journalDir, true)
	testkit.Must(t, err)
	if report, err := Inspect(Overlay(disk.Raw(), "/logs", held[:]), "/logs/a"); err != nil || report.Loss == nil {
		t.Errorf("Inspect = %+v, %v", report, err)
	}
	n.restart()
	if loss, err := n.open("a"); err != nil || loss == nil {
		t.Errorf("the log has lost %+v, %v", loss, err)
	}
}

func TestNothingIsVoidedInADamagedFile(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a", "b")
	testkit.Must(t, n.write("a", 1000), n.write("b", 1000), n.write("b", 1000))
	n.flipInJournal(n.acknowledged["b"][1])
	n.failOn(faultfs.OpSync, "/logs/a")
	testkit.WantError(t, n.replace("b"), syscall.EIO)
	n.wantWholeAfterAPowerCut("a", "b")
}
