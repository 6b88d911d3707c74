package backup_test

import (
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

func (s *site) nameOf(path string) string { return strings.TrimPrefix(path, s.dir+"/") }

func TestVerifyNoticesAChangeOfAnyByte(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	for _, value := range []string{"one", "two", "three"} {
		s.write("a", value)
		if status := s.backUp(); value == "one" {
			s.prune(status.Newest)
		}
	}
	verify := func() (backup.VerifyResult, error) { return backup.Verify(s.Ctx, backup.VerifyConfig{From: s.url()}) }
	paths := slices.Concat(s.objects("runs/*"), s.objects("prunes/*"), s.objects("*/*/*"))
	if result, err := verify(); err != nil || result.Objects != int64(len(paths)) || result.Batches != 3 {
		t.Fatalf("got %+v and %v for %d objects with 3 batches", result, err, len(paths))
	}
	for _, path := range paths {
		good, err := os.ReadFile(path)
		testkit.Must(t, err)
		spoilt := [][]byte{good[:len(good)-1], append(slices.Clone(good), 0), nil}
		// A step that shares no factor with the fields' sizes reaches each kind of field.
		for i := 0; i < len(good); i += 7 {
			flipped := slices.Clone(good)
			flipped[i] ^= 1
			spoilt = append(spoilt, flipped)
		}
		for _, data := range spoilt {
			testkit.Must(t, os.WriteFile(path, data, 0o600))
			_, err := verify()
			testkit.WantError(t, err, backup.ErrDamaged, s.nameOf(path))
		}
		testkit.Must(t, os.WriteFile(path, good, 0o600))
	}
}

func TestEveryCheckNamesAllThatIsMissingAndARunStillCopies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	for _, value := range []string{"one", "two", "three"} {
		s.write("a", value)
		s.backUp()
	}
	lost, aside := []string{s.objects("log/*/*.entry")[0], s.objects("log/*/*.data")[1]}, t.TempDir()
	var want []backup.Problem
	for _, path := range lost {
		testkit.Must(t, os.Rename(path, filepath.Join(aside, filepath.Base(path))))
		want = append(want, backup.Problem{Object: s.nameOf(path), Fault: "is missing"})
	}
	s.write("a", "four")
	run := func(follow bool) (backup.Status, error) {
		return backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url(), Follow: follow, Logger: testkit.Quiet})
	}
	for what, check := range map[string]func() (backup.Status, error){
		"the status": func() (backup.Status, error) { return backup.ReadStatus(s.Ctx, s.url()) },
		"a run":      func() (backup.Status, error) { return run(false) },
		"a follower": func() (backup.Status, error) { return run(true) },
		"verify": func() (backup.Status, error) {
			result, err := backup.Verify(s.Ctx, backup.VerifyConfig{From: s.url()})
			return result.Status, err
		},
	} {
		status, err := check()
		testkit.WantError(t, err, backup.ErrDamaged, want[0].Object, "2 problems")
		testkit.WantEqual(t, "the problems of "+what, status.Problems, want...)
	}
	for _, path := range lost {
		testkit.Must(t, os.Rename(filepath.Join(aside, filepath.Base(path)), path))
	}
	r, _ := s.restored(time.Time{})
	r.want("a", "0:one", "1:two", "2:three", "3:four")
}

func TestAFollowerNoticesALossAndStopsVouchingForTheBackup(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1)
		s.write("a", "one")
		ended := make(chan error, 1)
		config := backup.RunConfig{To: s.url(), Follow: true, Interval: 10 * time.Second, Logger: testkit.Quiet}
		go func() {
			_, err := backup.Run(s.Ctx, s.Client, config)
			ended <- err
		}()
		s.awaitBackup(moment(t))
		data := s.objects("log/*/*.data")[0]
		testkit.Must(t, os.Remove(data))
		testkit.WantError(t, <-ended, backup.ErrDamaged, s.nameOf(data))

		reported := s.restorableMetric()
		moment(t)
		_, err := backup.Run(s.Ctx, s.Client, config)
		testkit.WantError(t, err, backup.ErrDamaged)
		if now := s.restorableMetric(); reported == "" || now != reported {
			t.Errorf("the newest restorable time went from %q to %q", reported, now)
		}
	})
}

func TestTheStatusListsDeletedTopicsWithTheTimeThatBringsThemBack(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.follow(100 * time.Millisecond)
		var ids []string
		for _, value := range []string{"first", "second"} {
			ids = append(ids, s.Create("a", 1).ID)
			s.write("a", value)
			s.awaitBackup(moment(t))
			testkit.Must(t, s.DeleteTopic(s.Ctx, "a"))
			moment(t)
		}
		s.awaitBackup(moment(t))
		status, err := backup.ReadStatus(s.Ctx, s.url())
		if err != nil || len(status.Deleted) != 2 || len(status.Topics) != 0 {
			t.Fatalf("got %+v and %v", status, err)
		}
		for i, value := range []string{"first", "second"} {
			deleted := status.Deleted[i]
			testkit.WantEqual(t, "the topic", []string{deleted.Name, deleted.ID}, "a", ids[i])
			testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: value, ToTime: deleted.Deleted}), client.ErrUnknownTopic)
			testkit.Must(t, s.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: value, ToTime: deleted.Deleted.Add(-time.Millisecond)}))
			s.want(value, "0:"+value)
		}
	})
}
