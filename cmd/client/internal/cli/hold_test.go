package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestAHoldIsShownAndRefusesBeforeAnyQuestion(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 10)
		s.run("hold list --json").prints("[]\n")
		s.run("topic describe t --json").reports(`"holds":[]`)
		s.run("hold add audit --topic t").reports(`under hold "audit"`, "until it is released")
		s.run("topic describe t").reports(`under hold "audit" until it is released`)
		s.run("topic describe t --json").reports(`"holds":[{"name":"audit","topic":"t"`, `"state":"in_force","until":null`, `"released":null`)
		for _, line := range []string{"topic delete t", "topic trim t --before 4"} {
			for _, flag := range []string{"", " --yes", " --dry-run"} {
				j := s.answer("y\n", line+flag).exits(ExitFailure, `hold "audit"`, "client hold list")
				if strings.Contains(j.stderr.String(), "[y/N]") || j.stdout.String() != "" {
					t.Fatalf("%s asked, or printed a plan: %s%s", j.line, &j.stdout, &j.stderr)
				}
			}
		}
		s.run("topic alter t -c retention.ms=1 --yes").exits(ExitSuccess, `under hold "audit"`).reports("deletes 0 records now")
		s.run("consume t -e").prints(numbers(0, 10))
	})
}

func TestAReleaseAsksFirstAndSaysWhatFollows(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -c retention.ms=1").succeeds()
	s.run("topic create u -c cleanup.policy=compact,delete -c retention.bytes=1").succeeds()
	for _, line := range []string{"audit --topic t", "audit --topic u", "tax --topic u --until 2999-01-01"} {
		s.run("hold add " + line).succeeds()
	}
	s.pipe(numbers(0, 10), "produce t").succeeds()
	s.laterMillisecond()
	s.run("hold release audit --dry-run").reports("would release", "2 topics", "deletes 10 records now", `"u" stays under hold "tax" until 2999-01-01T00:00:00Z`)
	s.run("hold release audit --dry-run --json").reports(`"records_expiring":10`, `"dry_run":true`)
	s.pipe("y\n", "hold release audit").exits(ExitFailure, "--yes")
	s.answer("n\n", "hold release audit").exits(ExitFailure, "deletes 10 records now", "nothing was changed")

	s.answer("y\n", "hold release audit --topic u").reports(`Released hold "audit" on 1 topic`)
	s.run("hold release audit --topic u --yes").exits(ExitFailure, `no hold "audit" is in force on topic "u"`, "client hold list")
	s.run("hold release tax --yes").reports("retention of 1 byte per partition resumes", "Compaction resumes")
	s.run("topic delete u --yes").succeeds()
	s.run("hold list").reports("audit t in force - ", "audit u released - ", "tax u released 2999-01-01T00:00:00Z", " from 127.0.0.1")
	if holds := decoded[holdRecords](s.run("hold list --json")); len(holds) != 3 || !strings.Contains(*holds[2].ReleasedBy, "@") || holds[2].Released.Before(holds[2].Placed) {
		t.Fatalf("the records are %+v", holds)
	}
}

func TestConsentDoesNotCoverAHoldThatCameAfterTheQuestion(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	s.fill("u", 1)
	ask := func(line string) (agree func() *job) {
		in, typeIn := s.openInput()
		j := s.start(&console.Console{In: in, InIsTerminal: true}, line)
		testkit.Eventually(t, "the question", func() bool { return strings.Contains(j.stderr.String(), "[y/N]") })
		return func() *job {
			typeIn("y\n")
			return j
		}
	}
	trimming, deleting := ask("topic trim t --before 2"), ask("topic delete t")
	s.run("hold add audit --topic t").succeeds()
	trimming().exits(ExitFailure, `hold "audit"`)
	deleting().exits(ExitFailure, `hold "audit"`)
	releasing := ask("hold release audit")
	s.run("hold add audit --topic u").succeeds()
	releasing().exits(ExitFailure, "changed meanwhile")
	s.run("consume t -e").prints(numbers(0, 3))
}

func TestUntilTakesATimeOrASpanAhead(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t").succeeds()
		for text, days := range map[string]int{"30d": 30, "+30d": 30, "6mo": 186, "10y": 3660} {
			least := time.Now().UTC().AddDate(0, 0, days).Truncate(time.Millisecond)
			until := *decoded[holdRecord](s.run("hold add --json --topic t --until", text, text)).Until
			if until.Before(least) || until.After(time.Now().UTC().AddDate(0, 0, days)) {
				t.Errorf("%s ends at %v, want %v", text, until, least)
			}
		}
		s.run("hold add 10y --topic t --until 10y").succeeds() // as after a failure
		for text, says := range map[string]string{"2030": "span ahead", "-15m": "has passed", "2020-01-01": "has passed", "01/02/2030": "ambiguous"} {
			s.run("hold add h --topic t --until="+text).exits(ExitMisuse, says)
		}
		s.run("hold add h --topic t --until 290000000y").exits(ExitFailure, "9999")
		s.run("hold add h").exits(ExitMisuse, "--topic")
		s.run("hold add h --topic u").exits(ExitFailure, `"u"`, "client topic list")

		s.run("hold add brief --topic t --until 1s").succeeds()
		testkit.Eventually(t, "the hold to run out", func() bool { return strings.Contains(s.run("hold list --json").succeeds(), `"run_out"`) })
		if described := s.run("topic describe t").succeeds(); strings.Contains(described, "brief") {
			t.Errorf("a hold that has run out is shown:\n%s", described)
		}
	})
}

func TestALongRetentionIsSpelledInMonthsOrYears(t *testing.T) {
	s := newShell(t)
	for text, want := range map[string]string{"10y": "10 years", "6mo": "6 months", "365d": "365 days"} {
		s.run("topic create " + text + " -c retention.ms=" + text).reports("retention is " + want)
	}
}
