package journal

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
)

// fakeLogs is Logs and every Source. It counts the syncs, and keeps what is redone.
type fakeLogs struct {
	syncs  atomic.Int64
	mu     sync.Mutex
	redone []Record
}

func (f *fakeLogs) Names() ([]string, error) { return nil, nil }

func (f *fakeLogs) Redo(_ string, records []Record, _ bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.redone = append(f.redone, records...)
	return nil
}

func (f *fakeLogs) SyncSegment() error {
	f.syncs.Add(1)
	return nil
}

func makeRecord(number, size int) Record {
	data := bytes.Repeat([]byte{byte(number + 1)}, size)
	return Record{Log: fmt.Sprint("log-", number), Salt: 7, Segment: 1, Offset: int64(number), Bytes: int64(size), Data: [][]byte{data}}
}

func required() error { return nil }

// start returns a journal that is in use.
func start(t testing.TB, config Config) (*Journal, *fakeLogs) {
	t.Helper()
	logs := new(fakeLogs)
	j, err := Open(config, logs)
	testkit.Must(t, err)
	testkit.Must(t, j.Recycle(required))
	return j, logs
}

func TestCommitsThatArriveDuringAWriteShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, writes := faultfs.NewDisk(1), 0
		j, logs := start(t, Config{FS: disk.Boot(), Dir: "/journal", OnSync: func(time.Time) { writes++ }})
		disk.FailWhen(func(op faultfs.Op, _ string) error {
			if op == faultfs.OpSync {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		var commits sync.WaitGroup
		for i := range 100 {
			commits.Go(func() {
				if !j.Commit(makeRecord(i, 1000), logs) {
					t.Error("a commit was declined")
				}
			})
			synctest.Wait()
		}
		commits.Wait()
		testkit.Must(t, disk.PowerCut())
		_, err := Open(Config{FS: disk.Boot(), Dir: "/journal", Required: true}, logs)
		if err != nil || writes != 2 || len(logs.redone) != 100 {
			t.Errorf("%d writes left %d records, %v", writes, len(logs.redone), err)
		}
	})
}

func TestAFailedWriteDeclinesItsCommitsAndTheJournalGoesOn(t *testing.T) {
	disk := faultfs.NewDisk(1)
	j, logs := start(t, Config{FS: disk.Boot(), Dir: "/journal"})
	disk.FailWhen(func(op faultfs.Op, _ string) error {
		if op == faultfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	for range 3 {
		if j.Commit(makeRecord(0, 10), logs) {
			t.Fatal("a commit succeeded with no sync")
		}
	}
	// The record may be on the disk all the same.
	testkit.WantError(t, j.Evict("log-0"), syscall.EIO)
	disk.FailWhen(nil)
	testkit.Must(t, j.Recycle(required))
	if !j.Commit(makeRecord(0, 10), logs) {
		t.Error("the journal stays out of use")
	}
}

func TestTheFilesAreMadeOnDemandAndGrowWithTheLogsWhileThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, logs := faultfs.NewDisk(1), new(fakeLogs)
		var spare atomic.Int64
		var isRequired atomic.Bool
		j, err := Open(Config{FS: disk.Boot(), Dir: "/journal", MaxFileBytes: 1 << 20, SpareBytes: spare.Load}, logs)
		testkit.Must(t, err)
		defer wait.Go(t.Context(), func(ctx context.Context) {
			j.Run(ctx, func() error {
				isRequired.Store(true)
				return nil
			})
		})()
		// commit returns the size of the first file afterwards.
		commit := func(n, amongLogs int) int64 {
			for i := range n {
				if j.Commit(makeRecord(i%amongLogs, 20_000), logs) && !isRequired.Load() {
					t.Fatal("a commit depends on a journal that is not required")
				}
				time.Sleep(retryPause)
			}
			info, _ := disk.Raw().Stat("/journal/0")
			return max(info.Size-headerSectors*sectorBytes, 0)
		}
		var sizes []int64
		spare.Store(1 << 30)
		sizes = append(sizes, commit(startAfter-1, 1))
		spare.Store(1 << 20)
		sizes = append(sizes, commit(2, 1))
		spare.Store(1 << 30)
		commit(2, 1)
		spare.Store(1 << 20)
		sizes = append(sizes, commit(30, 1))
		spare.Store(1 << 30)
		sizes = append(sizes, commit(30, 1), commit(60, 10))
		testkit.WantEqual(t, "the sizes", sizes, 0, 0, initialFileBytes, bytesPerLog, 1<<20)
	})
}

func TestTheRealDiskTakesDirectWrites(t *testing.T) {
	config := Config{FS: vfs.OS, Dir: t.TempDir()}
	j, logs := start(t, config)
	record := makeRecord(0, 5000)
	if !j.Commit(record, logs) {
		t.Fatal("the commit was declined")
	}
	held, err := Read(vfs.OS, config.Dir, true)
	testkit.Must(t, err, j.Close())
	if got := held[0].Records[record.Log]; len(got) != 1 || !bytes.Equal(got[0].Data[0], record.Data[0]) || logs.syncs.Load() != 1 {
		t.Errorf("the journal held %d records, and closing it made %d syncs", len(got), logs.syncs.Load())
	}
}

// noDirectWrites opens files for direct I/O, and then refuses it.
type noDirectWrites struct{ vfs.FS }

type refusingFile struct{ vfs.File }

func (refusingFile) WriteAt([][]byte, int64) error { return syscall.EINVAL }

func (f noDirectWrites) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := f.FS.Open(path, mode)
	if err == nil && mode == vfs.Direct {
		return refusingFile{file}, nil
	}
	return file, err
}

func TestAFileSystemWithoutDirectWritesWorks(t *testing.T) {
	j, logs := start(t, Config{FS: noDirectWrites{faultfs.NewDisk(1).Boot()}, Dir: "/journal"})
	if !j.Commit(makeRecord(0, 10), logs) {
		t.Error("the commit was declined")
	}
}

func TestAnUnreadableSectorIsDamageAndIsWrittenAgain(t *testing.T) {
	disk := faultfs.NewDisk(1)
	start(t, Config{FS: disk.Boot(), Dir: "/journal"})
	reads := 0
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op != faultfs.OpRead || !strings.HasSuffix(path, "0") {
			return nil
		}
		// The first read is of the whole file.
		reads++
		if reads == 1 || reads == 10 {
			return syscall.EIO
		}
		return nil
	})
	var reported error
	j, logs := start(t, Config{FS: disk.Boot(), Dir: "/journal", Required: true, OnError: func(err error) { reported = err }})
	if reported == nil || !strings.Contains(reported.Error(), "has damaged sectors") || !j.Commit(makeRecord(0, 10), logs) {
		t.Errorf("the journal reported %v, or is out of use", reported)
	}
}
