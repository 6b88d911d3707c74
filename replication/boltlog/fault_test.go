package boltlog

import (
	"bytes"
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication"
)

const faultPath = "/metadata.db"

func checkpointAt(index, term uint64) segment.Checkpoint {
	return segment.Checkpoint{Index: index, Term: term, State: []byte("state")}
}

// A step is one write in a log's life, and what the log then holds.
type step struct {
	do    func(replication.Log) error
	after content
}

var steps = []step{
	{nil, content{base: checkpointAt(1, 1)}}, // Create
	{func(l replication.Log) error { return l.Append(entries(2, 2, 60)) }, content{checkpointAt(1, 1), entries(2, 2, 60)}},
	{func(l replication.Log) error { return l.SaveCheckpoint(checkpointAt(10, 2)) }, content{checkpointAt(10, 2), entries(2, 11, 60)}},
	{func(l replication.Log) error { return l.TruncateFrom(20) }, content{checkpointAt(10, 2), entries(2, 11, 19)}},
	{func(l replication.Log) error { return l.Reset(checkpointAt(70, 3)) }, content{base: checkpointAt(70, 3)}},
	{func(l replication.Log) error { return l.Append(entries(3, 71, 72)) }, content{checkpointAt(70, 3), entries(3, 71, 72)}},
}

// stepOf returns the step whose result a log holds, which must be from first to last. No log is step -1.
func stepOf(t *testing.T, trial *faultfs.Trial, l replication.Log, err error, first, last int) int {
	t.Helper()
	at := -1
	if err == nil {
		held := contentOf(t, l)
		at = slices.IndexFunc(steps, func(s step) bool { return reflect.DeepEqual(s.after, held) })
	}
	if at < first || at > last || at < 0 && !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%v: the log is at step %d (%v), want %d to %d", trial, at, err, first, last)
	}
	return at
}

func TestAcknowledgedWritesSurviveAMishapAtEveryCall(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 1) {
			// A step is done once it is acknowledged or read back.
			done, tried := -1, -1
			wantSafeFromACut := func() {
				snapshot, err := trial.CrashClone()
				testkit.Must(t, err)
				l, err := NewStorage(snapshot.Raw(), faultPath).load()
				stepOf(t, trial, l, err, done, tried)
			}
			// run is one process, which stops at its first error.
			run := func(until int) error {
				s := NewStorage(trial.Boot(), faultPath)
				l, _, err := s.Open()
				switch {
				case errors.Is(err, fs.ErrNotExist) && done < 0:
					tried = 0
					l, err = s.Create(steps[0].after.base)
				case errors.Is(err, fs.ErrNotExist), errors.Is(err, segment.ErrUnrepairable):
					t.Fatalf("%v: %v", trial, err)
				}
				if err != nil {
					return err
				}
				defer l.Close()
				done = stepOf(t, trial, l, nil, done, tried)
				wantSafeFromACut()
				for ; done < until; done++ {
					tried = done + 1
					if err := steps[tried].do(l); err != nil {
						return err
					}
				}
				return nil
			}
			trial.Arm()
			for _, until := range []int{2, len(steps) - 1} {
				if err := run(until); err != nil && !trial.Struck() {
					t.Fatalf("%v: %v", trial, err)
				}
				wantSafeFromACut()
			}
			trial.Heal()
			if err := run(len(steps) - 1); err != nil {
				t.Fatalf("%v: on a sound disk: %v", trial, err)
			}
			wantSafeFromACut()
		}
	}
}

// damaged returns an open log at step 1, whose file has been changed by harm.
func damaged(t *testing.T, disk *faultfs.Disk, fs vfs.FS, harm func([]byte) []byte) replication.Log {
	l, err := NewStorage(fs, faultPath).Create(steps[0].after.base)
	testkit.Must(t, err)
	testkit.Must(t, steps[1].do(l))
	file, err := disk.Raw().Open(faultPath, vfs.ReadWrite)
	testkit.Must(t, err)
	data, err := vfs.ReadAll(file, nil)
	testkit.Must(t, err, file.WriteAt([][]byte{harm(data)}, 0), file.Close())
	return l
}

func changeAnEntry(data []byte) []byte {
	return bytes.ReplaceAll(data, []byte("30 of 2"), []byte("31 of 2"))
}

func TestNothingIsAcknowledgedIntoAFileThatAFailedRewriteHasUnlinked(t *testing.T) {
	stopped := false
	for trial := range faultfs.Sweep(faultfs.FailOnce, 1) {
		l := damaged(t, trial.Disk, trial.Boot(), changeAnEntry)
		trial.Arm()
		_, err := l.VerifyBase()
		trial.Heal()
		if errors.Is(err, replication.ErrLogFailed) {
			stopped = true
			testkit.WantError(t, steps[2].do(l), syscall.EIO)
			testkit.Must(t, l.Close())
			continue
		}
		testkit.Must(t, steps[2].do(l), l.Close(), trial.PowerCut())
		stored, err := NewStorage(trial.Raw(), faultPath).load()
		stepOf(t, trial, stored, err, 2, 2)
	}
	if !stopped {
		t.Error("no failure stopped the log")
	}
}

func TestAWriteThatMeetsDamageMendsItFromMemory(t *testing.T) {
	disk := faultfs.NewDisk(1)
	l := damaged(t, disk, disk.Boot(), func([]byte) []byte { return make([]byte, 2*vfs.BoltPageBytes) })
	testkit.Must(t, steps[2].do(l))
	if rewritten, err := l.VerifyBase(); !rewritten || err != nil {
		t.Errorf("the next check reports %v, %v", rewritten, err)
	}
	expectStored(t, NewStorage(disk.Boot(), faultPath), l, steps[2].after)
}

// The scrub can still hold a log that has been closed and opened again.
func TestAClosedLogLeavesItsFileAlone(t *testing.T) {
	s, old, want := filled(t)
	testkit.Must(t, old.Close())
	l, _, err := s.Open()
	testkit.Must(t, err)
	want.entries = append(want.entries, entries(3, 56, 56)...)
	testkit.Must(t, l.Append(entries(3, 56, 56)))
	_, err = old.VerifyBase()
	testkit.WantError(t, err, fs.ErrClosed)
	expectStored(t, s, l, want)
}
