package backup_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func (s *site) prune(before time.Time) backup.PruneResult {
	s.T.Helper()
	result, err := backup.Prune(s.Ctx, backup.PruneConfig{From: s.url(), Before: before})
	testkit.Must(s.T, err)
	_, err = backup.Verify(s.Ctx, backup.VerifyConfig{From: s.url()})
	testkit.Must(s.T, err)
	return result
}

// usage returns how many files the backup has, and their size.
func (s *site) usage() (files int, bytes int64) {
	s.T.Helper()
	testkit.Must(s.T, filepath.Walk(s.dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() && !strings.HasPrefix(info.Name(), ".") {
			files, bytes = files+1, bytes+info.Size()
		}
		if os.IsNotExist(err) {
			return nil // a temporary file of a run
		}
		return err
	}))
	return files, bytes
}

func TestAPruneIsRefusedIfItWouldKeepAMissingObjectAndNotIfItRemovesThat(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("t", 1)
		s.writeMegabytes("t", 2)
		_, err := backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url()})
		testkit.Must(t, err)
		data, _ := filepath.Glob(filepath.Join(s.dir, "*", "*", "*.data"))
		testkit.Must(t, os.Remove(data[0]))
		config := backup.PruneConfig{From: s.url(), Before: moment(t), DryRun: true}
		if result, err := backup.Prune(s.Ctx, config); err != nil || result.ProblemCount != 1 {
			t.Errorf("the dry run gave %+v and %v", result, err)
		}
		config.DryRun = false
		_, err = backup.Prune(s.Ctx, config)
		testkit.WantError(t, err, backup.ErrDamaged, filepath.Base(data[0]))

		s.writeMegabytes("t", 2)
		_, err = backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url()})
		testkit.WantError(t, err, backup.ErrDamaged)
		s.Trim("t", 0, 3)
		horizon := moment(t)
		_, err = backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url()})
		testkit.WantError(t, err, backup.ErrDamaged)
		s.prune(horizon)
	})
}

func TestAPruneBesideAFollowerFreesWhatWasRemovedAndKeepsTheRest(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		for _, topic := range []string{"trimmed", "deleted", "old"} {
			s.Create(topic, 1)
		}
		stop := s.follow(100 * time.Millisecond)
		s.write("old", "from the start")
		s.Commit("g", "old", 1)
		s.writeMegabytes("trimmed", 3)
		s.writeMegabytes("deleted", 2)
		s.write("trimmed", "three", "four")
		early := moment(t)
		s.Trim("trimmed", 0, 3)
		testkit.Must(t, s.DeleteTopic(s.Ctx, "deleted"))
		horizon := moment(t)
		s.awaitBackup(horizon)
		s.Trim("trimmed", 0, 4)
		s.awaitBackup(moment(t))
		_, before := s.usage()

		result := s.prune(horizon)
		// Three shares a section with a megabyte, if they were copied in one round.
		const recordBytes = 1000 // of the prune's own record, which its figures leave out
		if _, after := s.usage(); after > 1.1e6 || result.FreedBytes < 3.9e6 || result.FreedBytes > before-after+recordBytes || !result.Oldest.Equal(horizon) {
			t.Fatalf("the backup went from %d bytes to %d, and the result is %+v", before, after, result)
		}
		if len(result.Removed) != 1 || result.Removed[0].Name != "deleted" {
			t.Fatalf("the topics that went are %+v", result.Removed)
		}
		s.write("old", "after the prune")
		testkit.Must(t, stop())

		r, _ := s.restored(horizon)
		r.wantTopics("old", "trimmed")
		r.want("trimmed", "3:three", "4:four")
		r.wantOffsets("g", 1)
		status := s.backUp()
		r, _ = s.restored(time.Time{})
		r.want("trimmed", "4:four")
		r.want("old", "0:from the start", "1:after the prune")
		if !status.Oldest.Equal(horizon) || len(status.Deleted) != 0 || status.Bytes > 1.1e6 {
			t.Errorf("the next run's status is %+v", status)
		}
		for _, topic := range []string{"", "old", "deleted"} {
			testkit.WantError(t, r.restoreFrom(s, backup.RestoreConfig{ToTime: early, Topic: topic}), backup.ErrOutOfRange, horizon.UTC().Format("15:04:05.000"))
		}
		heads := s.objects("runs/*")
		if framed, err := os.ReadFile(heads[len(heads)-1]); err != nil || framed[8] != 2 {
			t.Errorf("the head of a pruned backup does not have version 2 (%v)", err)
		}
	})
}

func TestAPruneKeepsTheHistoryOfAHeldTopicUntilTheHoldEnds(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("evidence", 1)
		s.Create("other", 1)
		s.follow(100 * time.Millisecond)
		s.write("evidence", "shredded", "kept")
		s.write("other", "shredded")
		early := moment(t)
		s.Trim("evidence", 0, 1)
		s.Trim("other", 0, 1)
		_, err := s.AddHold(s.Ctx, client.HoldSpec{Name: "case", Topic: "evidence", Until: time.Now().Add(20 * time.Second)})
		testkit.Must(t, err)
		s.awaitBackup(moment(t))

		for range 2 {
			s.awaitBackup(moment(t))
			testkit.WantEqual(t, "the held topics", s.prune(time.Now()).Held, "evidence")
		}
		testkit.Must(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: early, Topic: "evidence", As: "copy"}))
		s.want("copy", "0:shredded", "1:kept")
		testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: early, Topic: "evidence", As: "b", Groups: true}), backup.ErrOutOfRange)
		testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: early, Topic: "other", As: "b"}), backup.ErrOutOfRange)

		s.awaitBackup(time.Now().Add(20 * time.Second))
		testkit.WantEqual(t, "the held topics", s.prune(time.Now()).Held)
		testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: early, Topic: "evidence", As: "b"}), backup.ErrOutOfRange)
	})
}

func TestAPruneRefusesWhatItCannotDoAndDeletesOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	try := func(before time.Time) error {
		_, err := backup.Prune(s.Ctx, backup.PruneConfig{From: s.url(), Before: before})
		return err
	}
	testkit.WantError(t, try(time.Now()), backup.ErrNoBackup)
	if _, err := os.Stat(s.dir); !os.IsNotExist(err) {
		t.Fatalf("pruning no backup made its directory (%v)", err)
	}
	s.Create("a", 1)
	s.write("a", "one")
	s.backUp()
	testkit.WantError(t, try(time.Time{}), client.ErrInvalid, "needs the time")
	testkit.WantError(t, try(time.Now().Add(time.Hour)), client.ErrInvalid, "in the future")

	// Copying it would give it a checksum that passes.
	before, data := s.contents(), s.objects("log/*/*.data")[0]
	testkit.Must(t, os.WriteFile(data, slices.Repeat([]byte{0}, len(before[data])), 0o600))
	testkit.WantError(t, try(time.Now()), backup.ErrDamaged, "fails its checksum")
	testkit.Must(t, os.WriteFile(data, []byte(before[data]), 0o600))
	if !maps.Equal(s.contents(), before) {
		t.Fatal("the refused prune changed the backup")
	}

	mine := []string{"runs/0.txt", "log/0000000001-notes/x", "prunes/0.txt", "archive/0/x", "archive/0/.YLQNBYYT3LXALAL67KXJ2PYFMN.tmp"}
	for _, name := range mine {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o700), os.WriteFile(filepath.Join(s.dir, name), nil, 0o600))
	}
	// These are what a killed run and a killed prune leave.
	const temp = "/0000000000-0123456789abcdef/.YLQNBYYT3LXALAL67KXJ2PYFMN.tmp"
	left := []string{filepath.Join(s.dir, "log"+temp), filepath.Join(s.dir, "archive"+temp)}
	for _, path := range left {
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600))
	}
	s.prune(time.Now())
	for _, name := range mine {
		s.objects(name)
	}
	for _, path := range left {
		if _, err := os.Stat(filepath.Dir(path)); !os.IsNotExist(err) {
			t.Errorf("the folder of %s is still there (%v)", path, err)
		}
	}
}

func TestAPruneCuresTheLossOfRecordsThatNoLaterTimeNeeds(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.write("a", "lost")
	s.backUp()
	testkit.Must(t, os.Remove(s.objects("log/*/*.data")[0]))
	s.write("a", "two")
	s.Trim("a", 0, 1)
	_, err := backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url(), Logger: testkit.Quiet})
	testkit.WantError(t, err, backup.ErrDamaged)
	s.prune(time.Now())
	s.backUp()
	r, _ := s.restored(time.Time{})
	r.want("a", "1:two")
}
