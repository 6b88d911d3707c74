package liveness

import (
	"errors"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func TestOnlyAnAbsenceLongerThanARestartIsAWarningAndOnlyOnce(t *testing.T) {
	var out strings.Builder
	network := peer.NewNetwork(&peerpb.Hello{}, nil)
	defer network.Close()
	d, view := &Detector{Network: network, Logger: slog.New(slog.NewTextHandler(&out, nil)), OnChange: func() {}}, new(nodeView)
	for absence := range 2 {
		d.heard(2, view, "disk", nil, false)
		for _, want := range []int{absence, absence + 1, absence + 1} {
			d.lost(2, view, errors.New("refused"))
			if got := strings.Count(out.String(), "level=WARN"); got != want {
				t.Fatalf("got %d warnings, want %d:\n%s", got, want, &out)
			}
			view.warnAt = view.warnAt.Add(-restartGrace - time.Second)
		}
	}
}

func TestAStampIsBoundedByAMajoritysClocks(t *testing.T) {
	const year, unheard = 365 * 24 * time.Hour, time.Duration(math.MinInt64)
	right := time.Unix(1_800_000_000, 0)
	for name, tc := range map[string]struct {
		skews []time.Duration // the leader's first
		want  time.Duration
	}{
		"alone":                     {[]time.Duration{year}, year},
		"all agree":                 {[]time.Duration{0, 0, 0}, 0},
		"a little ahead":            {[]time.Duration{maxClockLead / 2, 0, 0}, maxClockLead / 2},
		"years ahead":               {[]time.Duration{year, 0, 0}, maxClockLead},
		"years ahead, one unheard":  {[]time.Duration{year, unheard, 0}, maxClockLead},
		"two of five ahead":         {[]time.Duration{year, year, 0, 0, 0}, maxClockLead},
		"a majority ahead":          {[]time.Duration{year, year, 0}, year},
		"a follower ahead":          {[]time.Duration{0, year, 0}, 0},
		"a follower behind":         {[]time.Duration{0, -year, 0}, 0},
		"behind":                    {[]time.Duration{-year, 0, 0}, -year},
		"no majority has been seen": {[]time.Duration{year, unheard, unheard}, time.UnixMilli(0).Sub(right)},
	} {
		d := &Detector{Self: statemachine.Member{Node: 1}, Now: func() time.Time { return right.Add(tc.skews[0]) }, nodes: map[int32]*nodeView{}}
		voters, began := []statemachine.Member{d.Self}, time.Now()
		for i, skew := range tc.skews[1:] {
			id := int32(i + 2)
			voters, d.nodes[id] = append(voters, statemachine.Member{Node: id}), new(nodeView)
			if skew != unheard {
				// The reading is an hour old, and must be brought up to date.
				d.nodes[id] = &nodeView{clock: right.Add(skew - time.Hour), heardAt: began.Add(-time.Hour)}
			}
		}
		if got := d.BoundedNow(voters).Sub(right); got < tc.want || got > tc.want+time.Since(began) {
			t.Errorf("%s: the stamp is off by %v, want %v", name, got, tc.want)
		}
	}
}
