package offline_test

import (
	"context"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/tools/offline"
)

// moveLastSegmentToJournal leaves what a power cut can: an empty segment, and its bytes in the journal.
func (s stopped) moveLastSegmentToJournal() {
	segments, _ := filepath.Glob(filepath.Join(s.dir, s.replica, "*.log"))
	stem := strings.TrimSuffix(segments[len(segments)-1], ".log")
	first, err := strconv.ParseUint(filepath.Base(stem), 10, 64)
	testkit.Must(s.t, err)
	files := s.files()
	frames, base := []byte(files[stem+".log"]), []byte(files[s.path(s.replica, "base")])
	testkit.Must(s.t, os.Truncate(stem+".log", 0), os.Remove(stem+".ckpt"))

	dir, err := datadir.Open(vfs.OS, s.dir)
	testkit.Must(s.t, err)
	identity, err := dir.Identity()
	testkit.Must(s.t, err)
	identity.Format, identity.NeedsJournal = datadir.Format, true
	// It is never closed, which would empty it.
	shared, err := journal.Open(journal.Config{FS: vfs.OS, Dir: dir.Journal()}, nil)
	testkit.Must(s.t, err)
	testkit.Must(s.t, shared.Recycle(func() error { return dir.SetIdentity(identity) }), dir.Close())
	record := journal.Record{
		Log: filepath.Base(s.replica), Salt: binary.LittleEndian.Uint32(base[8:]), Segment: first,
		Bytes: int64(len(frames)), Data: [][]byte{frames},
	}
	if !shared.Commit(record, nil) {
		s.t.Fatal("the journal declines the record")
	}
}

func TestVerifyAndRecoverSeeWhatOnlyTheJournalHas(t *testing.T) {
	s := newStopped(t)
	whole, err := offline.Verify(s.dir)
	testkit.Must(t, err)
	s.moveLastSegmentToJournal()
	before := s.files()
	found, err := offline.Verify(s.dir)
	if err != nil || len(found.Problems) > 0 || found.Entries != whole.Entries || !maps.Equal(before, s.files()) {
		t.Fatalf("found %+v, %v; want %+v and no change", found, err, whole)
	}

	for says, spoil := range map[string]func(stopped){
		"file 0 has damaged sectors":         func(s stopped) { s.flip(s.path("journal", "0"), 8192+600) },
		"file 0 is missing or badly damaged": func(s stopped) { testkit.Must(t, os.Remove(s.path("journal", "0"))) },
	} {
		damaged := s.copy(t)
		spoil(damaged)
		if found, err := offline.Verify(damaged.dir); err != nil || !strings.Contains(strings.Join(found.Problems, "\n"), says) {
			t.Errorf("found %+v, %v; want %q", found, err, says)
		}
	}

	without := s.copy(t)
	testkit.Must(t, os.Remove(without.path("journal", "1")))
	salvage, err := offline.Recover(without.dir)
	if err != nil || !strings.Contains(salvage.Partitions[0].Loss, "journal") {
		t.Errorf("without a file of the journal, Recover = %+v, %v", salvage, err)
	}
	if found, err := offline.Verify(without.dir); err != nil || len(found.Problems) > 0 {
		t.Errorf("after that, Verify = %+v, %v", found, err)
	}
	without.wantServed(records)

	_, err = offline.Recover(s.dir)
	testkit.Must(t, err)
	s.wantServed(records)
}

func TestALoneBrokerThatLostRecordsWithItsJournalIsRecoveredWithALoss(t *testing.T) {
	s := newStopped(t)
	s.moveLastSegmentToJournal()
	inSegments := 0
	for path, data := range s.files() {
		if filepath.Ext(path) == ".log" {
			inSegments += strings.Count(data, "record-")
		}
	}
	for name, spoil := range map[string]func(stopped){
		"the file": func(s stopped) { testkit.Must(s.t, os.Remove(s.path("journal", "0"))) },
		"a bit":    func(s stopped) { s.flip(s.path("journal", "0"), 8192+600) },
	} {
		t.Run(name, func(t *testing.T) {
			damaged := s.copy(t)
			spoil(damaged)
			// A start empties the journal, and may leave the loss only in the votes.
			serving(t, damaged.dir, func(context.Context, *client.Client) {})
			salvage, err := offline.Recover(damaged.dir)
			if err != nil || salvage.Partitions[0].Loss == "" {
				t.Errorf("Recover = %+v, %v", salvage, err)
			}
			damaged.wantServed(inSegments)
		})
	}
}
