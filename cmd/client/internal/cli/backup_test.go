package cli

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// backupJSON spells the fields out, since scripts rely on them.
type backupJSON struct {
	ClusterID     string   `json:"cluster_id"`
	Oldest        string   `json:"oldest_time"`
	Newest        string   `json:"newest_time"`
	RecoveryPoint *float64 `json:"recovery_point_seconds"`
	Bytes         int64    `json:"bytes"`
	Topics        []string `json:"topics"`
}

// backedUp returns a broker whose topic "orders" has the values 0 to 9, and its backup.
func backedUp(t *testing.T) (s *shell, dir string, first backupJSON) {
	t.Helper()
	s, dir = newShell(t), filepath.Join(t.TempDir(), "backup")
	s.fill("orders", 10)
	return s, dir, decoded[backupJSON](s.run("--json backup run --to", "file://"+dir))
}

// intoNewBroker runs the rest of a test against an empty broker.
func intoNewBroker(t *testing.T, test func(*shell)) {
	t.Run("new broker", func(t *testing.T) { test(newShell(t)) })
}

func (j *job) interruptOnceItShows(text string) *job {
	j.t.Helper()
	testkit.Eventually(j.t, text, func() bool { return strings.Contains(j.stderr.String(), text) })
	close(j.interrupt)
	return j
}

func TestBackupStatusNeedsNoBrokerAndMatchesTheRun(t *testing.T) {
	s, dir, ran := backedUp(t)
	s.stopBroker()
	j := s.run("--json backup status --from", dir)
	got := decoded[backupJSON](j)
	if got.ClusterID == "" || got.Newest != ran.Newest || got.Oldest > got.Newest || got.Bytes == 0 || got.RecoveryPoint == nil || !slices.Equal(got.Topics, []string{"orders"}) {
		t.Errorf("the status is %+v after a run that printed %+v", got, ran)
	}
	if _, err := time.Parse("2006-01-02T15:04:05.000Z", got.Oldest); err != nil {
		t.Error(err)
	}
	j.reports(`"gap_count":0,"gaps":[],"blind_spot_count":0,"blind_spots":[]`)
	s.run("backup status --from", dir).reports("Oldest restorable: "+got.Oldest, "Newest restorable: "+got.Newest, "s ago Size:", "Topics: orders Gaps: none Blind spots: none")
}

func TestBackupRestoresAsOfATimeThatItPrinted(t *testing.T) {
	s, dir, _ := backedUp(t)
	s.run("consume orders -g billing -n 4").prints(numbers(0, 4))
	noted := decoded[backupJSON](s.run("--json backup run --to", dir)).Newest
	s.pipe(numbers(10, 15), "produce orders").succeeds()
	s.run("backup run --to", dir).reports("Newest restorable:")
	s.run("--json backup restore --topic orders --as recent --from", dir).reports(
		`"partitions":[{"topic":"recent","partition":0,"start_offset":0,"end_offset":15}],"groups":0,"paused":[],"gaps":[],"notes":[]`)
	s.run("consume recent -e").prints(numbers(0, 15))
	intoNewBroker(t, func(s *shell) {
		s.run("backup restore --to-time "+noted+" --from", dir).reports(
			"Restored 1 topic and the offsets of 1 group as of "+noted, "START END orders 0 0 10", "from END on will be used again")
		s.run("consume orders -g billing -e").prints(numbers(4, 10))
	})
}

func TestBackupFailsOnceForAGapThatItLeaves(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s, dir, _ := backedUp(t)
		s.pipe(numbers(10, 20), "produce orders").succeeds()
		s.run("topic trim orders --before 15 --yes").succeeds()
		const gap = `offsets 10 to 14 of topic "orders" partition 0 were removed before they were copied`
		j := s.run("backup run --to", dir).exits(ExitFailure, "warning: gap: "+gap+"\n", "1 new gap", "Everything else was copied")
		j.holds("stdout", j.stdout.String(), []string{"Gap: " + gap, "NOT RESTORABLE AFTER", "lost records before they were copied"})
		s.run("backup run --to", dir).reports("Gaps: 1")
		s.run("backup run --to", t.TempDir()).reports("Gaps: 1") // a first run could have done no better
		s.run("--json backup status --from", dir).reports(`"gaps":[{"topic":"orders","partition":0,"from_offset":10,"to_offset":15,"removed":"2`, `"blind_spots":[{"after":"2`)
		s.run("backup restore --topic orders --as copy --from", dir).reports("copy 0 15 20", "Gap: "+gap)
		s.run("backup run --to", dir).reports("Gaps: 1") // the copy never had the offsets before 15
	})
}

func TestBackupCommandsFailForAMissingObjectAndNameIt(t *testing.T) {
	s, dir, _ := backedUp(t)
	s.run("backup verify --from", dir).reports("The backup is whole: every byte of 3 objects")
	s.run("--json backup verify --from", dir).reports(`"problem_count":0,"problems":[],"objects":3,"batches":`)
	data, _ := filepath.Glob(filepath.Join(dir, "log/*/*.data"))
	testkit.Must(t, os.Remove(data[0]))
	name := strings.TrimPrefix(data[0], dir+"/")
	for _, line := range []string{"backup verify --from", "backup status --from", "backup run --to", "backup run --follow --to"} {
		j := s.run(line, dir).exits(ExitFailure, name, "is missing", "back from a copy")
		j.holds("stdout", j.stdout.String(), []string{"Problem: " + name + " is missing."})
		j = s.run("--json "+line, dir).exits(ExitFailure, `"error":"damaged"`)
		j.holds("stdout", j.stdout.String(), []string{`"problem_count":1,"problems":[{"object":"` + name + `","fault":"is missing"}]`})
	}
}

func TestBackupStatusSaysHowToBringADeletedTopicBackAndPruneAsksBeforeItGoes(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s, dir, first := backedUp(t)
		s.run("consume orders -g billing -n 4").succeeds()
		s.run("backup run --to", dir).succeeds()
		time.Sleep(time.Second)
		s.run("topic delete orders --yes").succeeds()
		time.Sleep(time.Second)
		s.run("backup run --to", dir).succeeds()
		status := decoded[struct {
			Newest  string `json:"newest_time"`
			Deleted []struct {
				Name    string    `json:"name"`
				Deleted time.Time `json:"deleted"`
			} `json:"deleted_topics"`
		}](s.run("--json backup status --from", dir))
		if len(status.Deleted) != 1 {
			t.Fatalf("the status is %+v", status)
		}
		deleted := status.Deleted[0].Deleted
		last := eventTime(deleted.Add(-time.Millisecond)).String()
		s.run("backup status --from", dir).reports("DELETED TOPIC DELETED AT RESTORE WITH --to-time orders " + eventTime(deleted).String() + " " + last)

		s.run("backup prune --before now --from", dir).exits(ExitFailure, "This would free", "go for good:  orders", "--yes")
		s.run("backup prune --before now --dry-run --from", dir).reports("This would free", "Not restorable any more: from "+first.Oldest+", and before "+status.Newest)
		s.run("--json backup prune --before now --dry-run --from", dir).reports(`"held_topics":[],"removed_topics":[{"name":"orders",`, `"dry_run":true`)
		s.run("backup prune --before 2999-01-01 --yes --from", dir).exits(ExitFailure, "in the future")
		s.run("backup restore --topic orders --groups --to-time "+last+" --from", dir).reports("the offsets of 1 group")
		s.run("consume orders -g billing -e").prints(numbers(4, 10))

		s.run("--json backup prune --before now --yes --from", dir).reports(
			`{"previous_oldest_time":"`+first.Oldest+`","oldest_time":"`+status.Newest+`","newest_time":"`+status.Newest+`","bytes":`, `"freed_bytes":`, `"copied_bytes":`, `"dry_run":false`)
		s.run("backup prune --before now --yes --from", dir).reports("Freed 0 bytes")
		s.run("backup restore --topic orders --as late --to-time "+last+" --from", dir).exits(ExitFailure, "outside the range")
		s.run("--json backup verify --from", dir).reports(`"deleted_topics":[]`)
	})
}

func TestARestoreSaysHowToResumeRetentionWhichAsksFirst(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s, dir := newShell(t), t.TempDir()
		s.run("topic create t -c retention.bytes=0 -c protect.groups=g").succeeds()
		s.pipe(numbers(0, 3), "produce t").succeeds()
		s.run("backup run --to", dir).succeeds()
		const resume = "topic alter copy -c cleanup.paused=false"
		s.run("backup restore --topic t --as copy --from", dir).reports("paused in 1 topic", "client "+resume)
		s.run("topic describe copy").reports("Retention and compaction are paused", "client "+resume)
		s.run("topic list").reports("copy 1 1 0 bytes per partition (paused)")
		s.run("topic trim copy --before 1 --yes").reports("Deleted 1 record ")
		for _, line := range []string{resume, "topic alter copy -c cleanup.paused="} {
			s.run(line).exits(ExitFailure, "deletes 2 records now", "--yes")
		}
		s.run("consume copy -e").prints(numbers(1, 3))
		s.run(resume + " --yes").succeeds()
		testkit.Eventually(t, "retention", func() bool { return s.run("consume copy -e").succeeds() == "" })
	})
}

func TestBackupThatFollowsSavesItsWorkWhenInterrupted(t *testing.T) {
	s, dir := newShell(t), t.TempDir()
	s.fill("orders", 10)
	// With this interval, only the round on the way out can copy the later records.
	j := s.start(&console.Console{ErrIsTerminal: true}, "backup run --follow --interval 1h --to", dir)
	testkit.Eventually(t, "the first round", func() bool { return strings.Contains(j.stderr.String(), "following: recovery point") })
	s.pipe(numbers(10, 20), "produce orders").succeeds()
	close(j.interrupt)
	j.reports("Newest restorable:")
	s.run("topic delete orders --yes").succeeds()
	s.run("backup restore --topic orders --from", dir).reports("orders 0 0 20")
}

func TestBackupThatIsTakenOverSaysSo(t *testing.T) {
	s, dir := newShell(t), t.TempDir()
	j := s.start(&console.Console{ErrIsTerminal: true}, "backup run --follow --interval 50ms --to", dir)
	testkit.Eventually(t, "the first round", func() bool { return strings.Contains(j.stderr.String(), "following:") })
	s.run("backup run --to", dir).succeeds()
	j.exits(ExitFailure, "another run has taken over", "Keep one 'client backup run' for each URL")
}

func TestInterruptedBackupCommandsSayWhatStateThingsAreIn(t *testing.T) {
	s, dir, first := backedUp(t)
	stuck := func(line, url string) *job {
		return s.start(&console.Console{ErrIsTerminal: true}, "-b "+testkit.SilentAddr(t)+" "+line, url).interruptOnceItShows("preparing")
	}
	stuck("backup run --to", dir).exits(ExitFailure, "interrupted", "can be restored as of "+first.Newest, "run the command again")
	stuck("backup run --to", t.TempDir()).exits(ExitFailure, "interrupted", "Nothing can be restored until a run finishes")
	stuck("backup run --follow --to", dir).reports("Newest restorable: " + first.Newest)
	stuck("backup restore --from", dir).exits(ExitFailure, "interrupted", "Nothing is half restored")
}

func TestBackupRefusalsNameTheCauseAndTheNextStep(t *testing.T) {
	s, dir, first := backedUp(t)
	for line, want := range map[string][]string{
		"backup restore":                           {`not empty: it has topic "orders"`, "Name an empty cluster with -b"},
		"backup restore --topic orders":            {`"orders" already exists`, "--as NAME"},
		"backup restore --topic absent --as other": {`no topic "absent"`, "client backup status"},
		"backup restore --to-time 2001-01-01":      {"2001-01-01T00:00:00.000Z is outside", first.Oldest + " to " + first.Newest, "leave out --to-time"},
		"backup restore --to-time 2999-01-01":      {"is outside the range"},
	} {
		s.run(line+" --from", dir).exits(ExitFailure, want...)
	}
	for _, command := range []string{"status", "restore", "verify", "prune --before now --yes"} {
		s.run("backup "+command+" --from", filepath.Join(dir, "absent")).exits(ExitFailure, "there is no backup at", "Check the URL")
	}
	intoNewBroker(t, func(s *shell) {
		s.run("backup run --to", dir).exits(ExitFailure, "another cluster", first.ClusterID, "give --to a new URL")
		spoil := func(pattern string) string {
			paths, _ := filepath.Glob(filepath.Join(dir, pattern))
			if len(paths) == 0 {
				s.t.Fatalf("the backup has no %s", pattern)
			}
			testkit.Must(s.t, os.Truncate(paths[0], 5))
			return filepath.Base(paths[0])
		}
		data := spoil("log/*/*.data")
		s.run("backup restore --from", dir).exits(ExitFailure, "damaged or incomplete", data, "Nothing was restored")
		s.run("--json topic list").prints("[]\n")
		head := spoil("runs/*")
		s.run("backup status --from", dir).exits(ExitFailure, head, "fails its checksum", "use another backup")
		s.run("backup run --to", dir).exits(ExitFailure, head, "start a new backup")
	})
}

func TestBackupMisuseExitsWith2(t *testing.T) {
	s := newShell(t)
	for line, want := range map[string]string{
		"backup":                                   "run, status, restore",
		"backup run":                               "--to is missing",
		"backup status":                            "--from is missing",
		"backup restore":                           "--from is missing",
		"backup verify":                            "--from is missing",
		"backup verify --from ftp://x/y":           `unknown scheme "ftp"`,
		"backup prune --before now":                "--from is missing",
		"backup prune --from x":                    "--before is missing",
		"backup prune --from x --before soon":      "--before",
		"backup restore --from x --groups":         "goes with --topic",
		"backup run --to=":                         "cannot be empty",
		"backup run somewhere":                     "unexpected argument",
		"backup run --to ftp://x/y":                `unknown scheme "ftp"`,
		"backup status --from ftp://x/y":           `unknown scheme "ftp"`,
		"backup restore --from ftp://x/y":          `unknown scheme "ftp"`,
		"backup run --interval 1s":                 "--follow",
		"backup run --follow --interval 0s":        "positive duration",
		"backup restore --from x --as copy":        "add --topic",
		"backup restore --from x --topic=":         "cannot be empty",
		"backup restore --from x --to-time 1/2/26": "ambiguous",
		"backup restore --to-time 0001-01-01":      "after 1970",
	} {
		s.run(line).exits(ExitMisuse, want)
	}
}

func TestRestoreTimeKeepsMillisecondsAndRoundsDown(t *testing.T) {
	for _, text := range []string{"2026-12-25T10:00:00.123Z", "2026-12-25T11:00:00,123999999+01:00", "@1798192800123"} {
		if got, err := parseRestoreTime(text); err != nil || got.UnixMilli() != 1798192800123 {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
}

func TestBackupWithoutARestorePointSaysSo(t *testing.T) {
	r := describeBackup(backup.Status{Bytes: 999_960, GapCount: 101, Gaps: []backup.Gap{{Topic: "gone", Partition: -1}}}, time.Now())
	text := string(render(r))
	for _, want := range []string{"nothing yet", "1.0 MB", "101, of which the latest 1 follow", `"gone" was deleted`} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	if r.RecoveryPointSeconds != nil || r.Gaps[0].FromOffset != -1 {
		t.Errorf("the report is %+v", r)
	}
}

func TestLongWorkWritesEverRarerPlainLinesWithoutATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr testkit.Transcript
		meter := backupMeter{doing: "restoring"}
		e := &env{Console: &console.Console{Err: &stderr}}
		stop := e.longWork(meter.describe)
		time.Sleep(6 * time.Second)
		meter.set(backup.Progress{Bytes: 105e6, Fraction: 0.259})
		slog.New(noteHandler{console: e.Console}).Warn("trying again", "error", errors.New("no room"))
		time.Sleep(time.Minute)
		stop()
		const want = "preparing: 5s\nwarning: trying again: no room\nrestoring: 25%, 105.0 MB, 7.0 MB/s, 15s\nrestoring: 25%, 105.0 MB, 3.0 MB/s, 35s\n"
		if got := stderr.String(); got != want {
			t.Errorf("stderr is %q, want %q", got, want)
		}
	})
}
