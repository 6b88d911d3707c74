package cli

import (
	"testing"

	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestAProtectedGroupIsNamedWhereverItGetsInTheWay(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t -c protect.groups=g -c protect.max.lag=4 -c retention.ms=0").succeeds()
		s.pipe(numbers(0, 10), "produce t --timeout 1s").exits(ExitFailure, `group "g" is 4 records behind`, "up to line 4 ", "client group describe")
		s.run("group describe g").reports("t 0 - 4 4", "offsets/s came in and 0 were processed", "does not catch up", `protected by topic "t"`)
		s.run("group delete g --dry-run").exits(ExitFailure, `protect.groups of topic "t"`, "client topic alter")
		s.run("topic alter t -c protect.groups=").exits(ExitFailure, "retention deletes 4 records now", "--yes")
		s.run("topic trim t --before 2 --dry-run").exits(ExitSuccess, "the protected groups (g)")
	})
}

func TestDescribeShowsAGroupsPace(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	s.run("topic alter t -c retention.ms=1h --yes").succeeds()
	s.run("group seek g --topic t --to earliest --yes").succeeds()
	s.run("group describe g --json").reports(`"process_rate":0,"rate_ratio":null,"rate_window_seconds":60,"catch_up_seconds":null`, `"protected_by":[]`)
	s.run("group describe g").reports("Retention overtakes it in ")
	s.run("consume t -g g -e").succeeds()
	g := decoded[groupDetail](s.run("group describe g --json"))
	if g.IngestRate <= 0 || g.IngestRate > 10 || g.ProcessRate <= 0 || g.ProcessRate > 10 || *g.RateRatio != g.IngestRate/g.ProcessRate || g.OvertakenSeconds != nil {
		t.Errorf("the pace is %+v", g.groupPace)
	}
	s.run("group describe g").reports("a ratio of ", "has caught up")
}
