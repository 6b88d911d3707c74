package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/millpond-log/millpond/client"
)

// groupPace is a group against its producers. A nil figure is one that does not exist.
type groupPace struct {
	IngestRate        float64  `json:"ingest_rate"`
	ProcessRate       float64  `json:"process_rate"`
	RateRatio         *float64 `json:"rate_ratio"`
	RateWindowSeconds float64  `json:"rate_window_seconds"`
	CatchUpSeconds    *float64 `json:"catch_up_seconds"`
	OvertakenSeconds  *float64 `json:"overtaken_seconds"`
}

func paceOf(group client.GroupDescription) groupPace {
	seconds := func(d time.Duration) *float64 {
		if d == client.Never {
			return nil
		}
		return new(d.Seconds())
	}
	pace := groupPace{
		IngestRate: group.IngestRate, ProcessRate: group.ProcessRate, RateWindowSeconds: group.RateWindow.Seconds(),
		CatchUpSeconds: seconds(group.CatchUp), OvertakenSeconds: seconds(group.Overtaken),
	}
	if group.ProcessRate > 0 {
		pace.RateRatio = new(group.IngestRate / group.ProcessRate)
	}
	return pace
}

func (p groupPace) write(w io.Writer, state client.GroupState, leaderless int) {
	if p.RateWindowSeconds == 0 {
		fmt.Fprintln(w, "It also reads topics that you may not see.")
		return
	}
	fmt.Fprintf(w, "Over the last %.0fs at most, %s offsets/s came in and %s were processed", p.RateWindowSeconds, spellRate(p.IngestRate), spellRate(p.ProcessRate))
	if p.RateRatio != nil {
		fmt.Fprintf(w, ", a ratio of %.2f", *p.RateRatio)
	}
	fmt.Fprintln(w, ".")
	switch {
	case leaderless > 0:
		fmt.Fprintf(w, "That leaves out %s with no leader.\n", plural(leaderless, "partition"))
	case state == client.GroupOutOfRange:
		fmt.Fprintln(w, "An offset is outside its log. 'client group seek' moves it.")
	case state == client.GroupNotReading:
		fmt.Fprintln(w, "With no reader the group does not catch up.")
	case p.CatchUpSeconds == nil:
		fmt.Fprintln(w, "At these rates the group does not catch up.")
	case *p.CatchUpSeconds == 0:
		fmt.Fprintln(w, "The group has caught up.")
	default:
		fmt.Fprintf(w, "At these rates the group catches up in %s.\n", spellSeconds(*p.CatchUpSeconds))
	}
	switch {
	case p.OvertakenSeconds == nil:
	case *p.OvertakenSeconds == 0:
		fmt.Fprintln(w, "Retention has overtaken it.")
	default:
		fmt.Fprintf(w, "Retention overtakes it in %s.\n", spellSeconds(*p.OvertakenSeconds))
	}
}

func spellRate(rate float64) string {
	if rate < 100 {
		return fmt.Sprintf("%.3g", rate)
	}
	return fmt.Sprintf("%.0f", rate)
}

func spellSeconds(seconds float64) string {
	const day = 24 * 60 * 60
	if seconds >= 2*day {
		return fmt.Sprintf("%.0f days", seconds/day)
	}
	return max(time.Duration(seconds*float64(time.Second)).Round(time.Second), time.Second).String()
}
