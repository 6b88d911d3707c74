package segment

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// node is a process with some logs and their journal.
type node struct {
	t       testkit.T
	disk    *faultfs.Disk
	pool    *Pool
	journal *journal.Journal
	logs    map[string]*Log
	// acknowledged has the entries of each log that SyncTo has vouched for.
	acknowledged map[string][]Entry
	term         uint64
	// journalRefuses fails the journal's writes with nothing written. The disk's own failures write a prefix.
	journalRefuses bool
}

type nodeFS struct {
	vfs.FS
	node *node
}

func (f nodeFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := f.FS.Open(path, mode)
	if err == nil && strings.HasPrefix(path, journalDir) {
		return journalFile{file, f.node}, nil
	}
	return file, err
}

type journalFile struct {
	vfs.File
	node *node
}

func (f journalFile) WriteAt(buffers [][]byte, offset int64) error {
	if f.node.journalRefuses {
		return syscall.EIO
	}
	return f.File.WriteAt(buffers, offset)
}

func newNode(t testkit.T, disk *faultfs.Disk, files *faultfs.FS, maxOpenFiles int, names ...string) *node {
	t.Helper()
	n := &node{t: t, disk: disk, acknowledged: map[string][]Entry{}, term: 1}
	testkit.Must(t, n.boot(files, maxOpenFiles, false))
	testkit.Must(t, n.recycle())
	for _, name := range names {
		var err error
		n.logs[name], err = n.pool.Create("/logs/"+name, Checkpoint{})
		testkit.Must(t, err)
	}
	return n
}

func (n *node) boot(files vfs.FS, maxOpenFiles int, required bool) (err error) {
	n.pool, n.logs = NewPool(PoolConfig{FS: nodeFS{files, n}, MaxOpenFiles: maxOpenFiles}), map[string]*Log{}
	n.journal, err = n.pool.OpenJournal("/logs", journal.Config{Dir: journalDir, Required: required, MaxFileBytes: 16 << 10})
	return err
}

func (n *node) restart() {
	n.t.Helper()
	testkit.Must(n.t, n.boot(n.disk.Boot(), 0, true))
}

func (n *node) recycle() error { return n.journal.Recycle(func() error { return nil }) }

// write appends an entry and syncs it.
func (n *node) write(name string, size int) error {
	l := n.logs[name]
	e := makeEntry(l.Last().Index+1, n.term, size)
	if err := l.Append([]Entry{e}); err != nil {
		return err
	}
	err := l.SyncTo(e.Index)
	if err == nil {
		n.acknowledged[name] = append(n.acknowledged[name], e)
	}
	return err
}

func (n *node) open(name string) (*Loss, error) {
	l, recovery, err := n.pool.Open("/logs/" + name)
	if err == nil {
		n.logs[name] = l
	}
	return recovery.Loss, err
}

// wantAcknowledged opens a log, and finds all that it has acknowledged.
func (n *node) wantAcknowledged(name string) *Loss {
	n.t.Helper()
	loss, err := n.open(name)
	testkit.Must(n.t, err)
	wantEntries(n.t, n.logs[name], n.acknowledged[name], 1<<20)
	return loss
}

// edit changes a file behind the node's back.
func (n *node) edit(path string, change func([]byte) []byte) {
	n.t.Helper()
	data, err := vfs.ReadFile(n.disk.Raw(), path)
	testkit.Must(n.t, err, vfs.WriteFileAtomic(n.disk.Raw(), path, change(data)))
}

// loseSegments is the worst that a power cut can do to logs that have never synced their first segments.
func (n *node) loseSegments(names ...string) {
	n.t.Helper()
	testkit.Must(n.t, n.disk.PowerCut())
	for _, name := range names {
		n.edit("/logs/"+name+"/"+segmentName(1), func([]byte) []byte { return nil })
	}
}

func TestSmallWritesSyncTheJournalAndLargeOnesTheirSegment(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a")
	var synced []string
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSync {
			synced = append(synced, path)
		}
		return nil
	})
	testkit.Must(t, n.write("a", 100), n.write("a", journal.MaxRecordBytes), n.write("a", 100))
	// A small entry cannot be durable before the large one that it follows.
	testkit.Must(t, n.logs["a"].Append([]Entry{makeEntry(4, 1, journal.MaxRecordBytes)}), n.write("a", 100))
	shared, own := journalDir+"/0", "/logs/a/"+segmentName(1)
	testkit.WantEqual(t, "the syncs", synced, shared, own, shared, own)
}

func TestACleanStopLeavesNothingInTheJournal(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a")
	testkit.Must(t, n.write("a", 100), n.logs["a"].Close(), n.journal.Close(), disk.PowerCut())
	held, err := journal.Read(disk.Raw(), journalDir, true)
	if err != nil || len(held[0].Records)+len(held[1].Records) > 0 {
		t.Fatalf("the journal holds %+v, %v", held, err)
	}
	n.restart()
	n.wantAcknowledged("a")
}

func TestADamagedRecordIsALossOnlyForItsLogAndOnlyIfTheSegmentLacksIt(t *testing.T) {
	for _, segmentsSurvive := range []bool{false, true} {
		disk := faultfs.NewDisk(1)
		n := newNode(t, disk, disk.Boot(), 0, "a", "b")
		testkit.Must(t, n.write("a", 1000), n.write("b", 1000), n.write("b", 1000))
		if segmentsSurvive {
			n.disk = disk.Clone()
		} else {
			n.loseSegments("a", "b")
		}
		n.edit(journalDir+"/0", func(b []byte) []byte {
			// It is in the very last write.
			b[bytes.Index(b, n.acknowledged["b"][1].Body[:100])] ^= 1
			return b
		})
		// The second start has an empty journal.
		for range 2 {
			n.restart()
			if loss := n.wantAcknowledged("a"); loss != nil {
				t.Fatalf("the other log has lost %+v", loss)
			}
			loss, err := n.open("b")
			testkit.Must(t, err)
			if last := n.logs["b"].Last().Index; (loss == nil) != segmentsSurvive || (last == 2) != segmentsSurvive || last == 0 {
				t.Fatalf("the log ends at %d with the loss %+v", last, loss)
			}
			testkit.Must(t, n.disk.PowerCut())
		}
	}
}

func TestAJournalThatCannotSayWhatItHeldIsALossForEveryLogUntilThatIsWritten(t *testing.T) {
	const path, firstWrite = journalDir + "/0", 8192
	for name, spoil := range map[string]func(*node){
		"missing":       func(n *node) { testkit.Must(n.t, n.disk.Raw().RemoveAll(journalDir)) },
		"cut short":     func(n *node) { n.edit(path, func(b []byte) []byte { return b[:firstWrite+4096] }) },
		"a zeroed page": func(n *node) { n.edit(path, func(b []byte) []byte { clear(b[firstWrite+4096:][:4096]); return b }) },
	} {
		t.Run(name, func(t *testing.T) {
			disk := faultfs.NewDisk(1)
			n := newNode(t, disk, disk.Boot(), 0, "a", "b")
			testkit.Must(t, n.write("a", 100), n.write("b", 100))
			n.loseSegments("a", "b")
			spoil(n)
			for range 2 {
				n.restart()
				for _, name := range []string{"a", "b"} {
					if loss, err := n.open(name); err != nil || loss == nil || *loss != (Loss{Through: unknownEnd, Presumed: true}) {
						t.Fatalf("log %s has lost %+v, %v", name, loss, err)
					}
				}
				testkit.Must(t, disk.PowerCut())
			}
			n.restart()
			clear(n.acknowledged)
			n.wantAcknowledged("b")
			testkit.Must(t, n.recycle(), n.write("b", 100))
			n.loseSegments("b")
			n.restart()
			if loss := n.wantAcknowledged("b"); loss != nil {
				t.Fatalf("the loss outlives a write: %+v", loss)
			}
		})
	}
}

func TestAFailedSyncOfASegmentIsMendedFromTheJournal(t *testing.T) {
	disk := faultfs.NewDisk(1)
	n := newNode(t, disk, disk.Boot(), 0, "a", "b")
	testkit.Must(t, n.write("a", 100), n.write("b", 100))
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSync && strings.HasPrefix(path, "/logs/a") {
			return syscall.EIO
		}
		return nil
	})
	// The other log goes on when the journal is full, and cannot be emptied.
	for range 10 {
		testkit.Must(t, n.write("b", 100))
		_ = n.recycle()
	}
	testkit.WantError(t, n.write("a", 100), syscall.EIO)
	_ = n.logs["a"].Close()
	_, err := n.open("a")
	testkit.WantError(t, err, syscall.EIO)

	// The kernel has dropped the pages that it could not write.
	n.edit("/logs/a/"+segmentName(1), func(b []byte) []byte { return make([]byte, len(b)) })
	disk.FailWhen(nil)
	if loss := n.wantAcknowledged("a"); loss != nil {
		t.Fatalf("the log has lost %+v", loss)
	}
}

// Logs that fail are opened again and written on, with two descriptors among three.
func TestAMishapAtEveryCallOfABusyJournalLosesNothingAcknowledged(t *testing.T) {
	names := []string{"a", "b", "c"}
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 1) {
			n := newNode(labelled{t, fmt.Sprint(trial)}, trial.Disk, trial.Boot(), 2, names...)
			trial.Arm()
			for i := range 15 {
				n.writeOrReopen(names[i%len(names)], []int{100, 600, 100, 5000, journal.MaxRecordBytes}[i%5])
				if i%4 == 3 {
					_ = n.recycle()
				}
			}
			trial.Heal()
			n.t = labelled{t, fmt.Sprint(trial)}
			testkit.Must(n.t, trial.PowerCut())
			n.restart()
			for _, name := range names {
				if loss := n.wantAcknowledged(name); loss != nil && (loss.Synced || loss.Presumed) {
					n.t.Fatalf("log %s has lost %+v", name, loss)
				}
			}
		}
	}
}

// writeOrReopen goes on in a new term after a failure, without what was not acknowledged.
func (n *node) writeOrReopen(name string, size int) {
	if n.write(name, size) == nil {
		return
	}
	n.term++
	_ = n.logs[name].Close() // It has failed.
	if !n.logs[name].Reopenable() {
		return
	}
	if _, err := n.open(name); err == nil {
		_ = n.logs[name].TruncateFrom(uint64(len(n.acknowledged[name])) + 1) // A failure shows at the next write.
	}
}

func TestAMishapAtEveryCallOfAReplayLosesNothing(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 2) {
			n := newNode(t, trial.Disk, trial.Boot(), 0, "a", "b")
			for range 3 {
				testkit.Must(t, n.write("a", 600), n.write("b", 600))
			}
			n.loseSegments("a", "b")
			trial.Arm()
			if n.boot(trial.Boot(), 0, true) == nil {
				if _, err := n.open("a"); err == nil && n.logs["a"].Last().Index != 3 {
					t.Fatalf("%v: the log was opened without its entries", trial)
				}
			}
			trial.Heal()
			n.t = labelled{t, fmt.Sprint(trial)}
			testkit.Must(n.t, trial.PowerCut())
			n.restart()
			if a, b := n.wantAcknowledged("a"), n.wantAcknowledged("b"); a != nil || b != nil {
				n.t.Fatalf("the logs have lost %+v and %+v", a, b)
			}
		}
	}
}
