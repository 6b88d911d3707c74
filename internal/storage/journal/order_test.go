package journal

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// delayNextWrite makes one write slow, and gives it a result.
func delayNextWrite(disk *faultfs.Disk, result error) {
	var struck atomic.Bool
	disk.FailWhen(func(op faultfs.Op, _ string) error {
		if op != faultfs.OpWrite || struck.Swap(true) {
			return nil
		}
		time.Sleep(time.Second)
		return result
	})
}

func TestNoWriteFollowsOneThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.NewDisk(1)
		j, logs := start(t, Config{FS: disk.Boot(), Dir: "/journal"})
		delayNextWrite(disk, syscall.EIO)
		var commits sync.WaitGroup
		for i := range 2 {
			commits.Go(func() {
				if j.Commit(makeRecord(i, 10), logs) {
					t.Errorf("commit %d succeeded", i)
				}
			})
			synctest.Wait()
		}
		commits.Wait()
	})
}

func TestAFileIsEmptiedOnlyAfterItsLastWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.NewDisk(1)
		j, logs := start(t, Config{FS: disk.Boot(), Dir: "/journal"})
		j.Commit(makeRecord(0, 10), logs)
		delayNextWrite(disk, nil)
		var commit sync.WaitGroup
		commit.Go(func() { j.Commit(makeRecord(1, 10), logs) })
		synctest.Wait()
		began := time.Now()
		testkit.Must(t, j.Evict("log-0"))
		if time.Since(began) == 0 {
			t.Error("the file was emptied during a write to it")
		}
		commit.Wait()
	})
}

// The other sweeps use files that never grow.
func TestAMishapAtEveryCallOfTheStartAndOfGrowthIsNoDamage(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for seed := range uint64(2) {
			for trial := range faultfs.Sweep(mishap, seed) {
				config, logs := Config{FS: trial.Boot(), Dir: "/journal", MaxFileBytes: initialFileBytes + 4*blockBytes}, new(fakeLogs)
				j, err := Open(config, logs)
				testkit.Must(t, err)
				trial.Arm()
				for range 2 {
					// A failure shows as a declined commit.
					_ = j.Recycle(func() error {
						config.Required = true
						return nil
					})
					for i := range initialFileBytes / MaxRecordBytes {
						j.Commit(makeRecord(i, MaxRecordBytes), logs)
					}
				}
				trial.Heal()
				testkit.Must(t, trial.PowerCut())
				held, err := Read(trial.Raw(), config.Dir, config.Required)
				testkit.Must(t, err)
				for i, c := range held {
					if c.Damaged || c.Incomplete {
						t.Fatalf("%v: file %d passes for damaged", trial, i)
					}
				}
				if !trial.Struck() && held[0].header.sectors*sectorBytes != int(config.MaxFileBytes) {
					t.Fatalf("the file has not grown: %+v", held[0].header)
				}
			}
		}
	}
}
