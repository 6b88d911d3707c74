package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
)

func groupList(ctx context.Context, e *env, _ []string) (report, error) {
	groups, err := awaitList(ctx, e, e.client.SummarizeGroups)
	return groupSummaries(listOf(groups, func(g client.GroupSummary) groupSummary { return groupSummary(g) })), err
}

type groupSummary struct {
	Group   string            `json:"group"`
	State   client.GroupState `json:"state"`
	Members int               `json:"members"`
	Lag     int64             `json:"lag"`
}

type groupSummaries []groupSummary

func (r groupSummaries) writeText(w io.Writer) {
	if len(r) > 0 {
		fmt.Fprintln(w, "GROUP\tSTATE\tMEMBERS\tLAG (OFFSETS)")
	}
	for _, g := range r {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", printable(g.Group), spellState(g.State), orDash(int64(g.Members), -1), orDash(g.Lag, -1))
	}
}

func spellState(state client.GroupState) string { return strings.ReplaceAll(string(state), "_", " ") }

func groupDescribe(ctx context.Context, e *env, args []string) (report, error) {
	return describeGroup(ctx, e, args[0])
}

func describeGroup(ctx context.Context, e *env, name string) (groupDetail, error) {
	group, err := await(ctx, e, e.client.DescribeGroup, name)
	r := groupDetail{
		Group: group.Group, State: group.State, Lag: group.Lag, Coordinator: group.Coordinator,
		Members: []groupMember{}, Partitions: []groupPartition{},
		ProtectedBy: append([]string{}, group.ProtectedBy...), groupPace: paceOf(group),
	}
	owned := map[string][]groupPartition{}
	for _, p := range group.Partitions {
		r.Partitions = append(r.Partitions, groupPartition(p))
		owned[p.Owner] = append(owned[p.Owner], groupPartition(p))
	}
	for _, m := range group.Members {
		member := groupMember{ID: m.ID, StaticID: m.StaticID, ClientName: m.ClientName, Protocol: m.Protocol, Topics: m.Topics, Assignment: []topicPartition{}}
		for _, p := range owned[m.ID] {
			member.Assignment = append(member.Assignment, topicPartition{p.Topic, p.Partition})
			member.Lag = addKnown(member.Lag, p.Lag)
		}
		r.Members = append(r.Members, member)
	}
	return r, err
}

// addKnown adds counts in which -1 means unknown.
func addKnown(a, b int64) int64 {
	if a < 0 || b < 0 {
		return -1
	}
	return a + b
}

type groupDetail struct {
	Group       string            `json:"group"`
	State       client.GroupState `json:"state"`
	Lag         int64             `json:"lag"`
	Coordinator int32             `json:"coordinator"`
	Members     []groupMember     `json:"members"`
	Partitions  []groupPartition  `json:"partitions"`
	ProtectedBy []string          `json:"protected_by"`
	groupPace
}

type groupMember struct {
	ID         string               `json:"id"`
	StaticID   string               `json:"static_id"`
	ClientName string               `json:"client_name"`
	Protocol   client.GroupProtocol `json:"protocol"`
	Topics     []string             `json:"topics"`
	Assignment []topicPartition     `json:"assignment"`
	Lag        int64                `json:"lag"`
}

// topicPartition is a [client.TopicPartition] under the names that JSON shows.
type topicPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

type groupPartition struct {
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	Committed   int64  `json:"committed"`
	StartOffset int64  `json:"start_offset"`
	EndOffset   int64  `json:"end_offset"`
	Lag         int64  `json:"lag"`
	Owner       string `json:"owner"`
}

// refuseMembers spares the user a question whose answer the broker would refuse.
func (r groupDetail) refuseMembers() error {
	if len(r.Members) == 0 {
		return nil
	}
	const maxNamed = 3
	var names []string
	for _, m := range r.Members[:min(len(r.Members), maxNamed)] {
		names = append(names, printable(cmp.Or(m.ClientName, m.ID)))
	}
	if len(r.Members) > maxNamed {
		names = append(names, "...")
	}
	return advisedError{
		fmt.Errorf("%w: %q has %s (%s); nothing was changed", client.ErrGroupInUse, r.Group, plural(len(r.Members), "live member"), strings.Join(names, ", ")),
		"Stop its consumers first. One that was killed, or has a static id, counts until its session times out.",
	}
}

func (r groupDetail) writeText(w io.Writer) {
	if len(r.Members) == 0 {
		fmt.Fprintf(w, "Group %q has no members.\n\n", r.Group)
	} else {
		fmt.Fprintln(w, "MEMBER\tSTATIC ID\tCLIENT\tTOPICS\tPARTITIONS\tLAG\tPROTOCOL")
		for _, m := range r.Members {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", printable(m.ID), cmp.Or(printable(m.StaticID), "-"), cmp.Or(printable(m.ClientName), "-"),
				strings.Join(m.Topics, ","), len(m.Assignment), orDash(m.Lag, -1), cmp.Or(m.Protocol, "-"))
		}
		fmt.Fprintln(w)
	}
	r.writePartitions(w)
	fmt.Fprintln(w)
	leaderless := 0
	for _, p := range r.Partitions {
		if p.Lag < 0 {
			leaderless++
		}
	}
	if r.Lag < 0 {
		fmt.Fprintf(w, "State: %s. Its lag is not known.\n", spellState(r.State))
	} else {
		fmt.Fprintf(w, "State: %s, with a lag of %s.\n", spellState(r.State), plural(r.Lag, "offset"))
	}
	r.write(w, r.State, leaderless)
	if len(r.ProtectedBy) > 0 {
		fmt.Fprintf(w, "It is protected by %s.\n", r.protectors())
	}
}

func (r groupDetail) protectors() string {
	quoted := `"` + strings.Join(r.ProtectedBy, `", "`) + `"` // a topic's name needs no escapes
	if len(r.ProtectedBy) == 1 {
		return "topic " + quoted
	}
	return "topics " + quoted
}

func (r groupDetail) writePartitions(w io.Writer) {
	fmt.Fprintln(w, "TOPIC\tPARTITION\tCOMMITTED\tEND\tLAG\tMEMBER")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s", p.Topic, p.Partition,
			orDash(p.Committed, -1), orDash(p.EndOffset, -1), orDash(p.Lag, -1), cmp.Or(printable(p.Owner), "-"))
		if p.Committed >= 0 && p.Committed < p.StartOffset {
			fmt.Fprintf(w, " (%s deleted unread)", plural(p.StartOffset-p.Committed, "offset"))
		}
		fmt.Fprintln(w)
	}
}

type groupDelete struct{ guard }

func (c *groupDelete) run(ctx context.Context, e *env, args []string) error {
	group, err := describeGroup(ctx, e, args[0])
	if err != nil {
		return err
	}
	if len(group.ProtectedBy) > 0 {
		return fmt.Errorf("%w: %q is in protect.groups of %s; nothing was changed", client.ErrGroupProtected, group.Group, group.protectors())
	}
	if err := group.refuseMembers(); err != nil {
		return err
	}
	r := deletedGroup{group, planned}
	if approved, err := c.approve(ctx, e, r); !approved {
		return err
	}
	if err := awaitDone(e, func() error { return e.client.DeleteGroup(ctx, args[0]) }); err != nil {
		return err
	}
	r.DryRun = false
	return e.print(r)
}

type deletedGroup struct {
	groupDetail
	stage
}

func (r deletedGroup) writeText(w io.Writer) {
	offsets := 0
	for _, p := range r.Partitions {
		if p.Committed >= 0 {
			offsets++
		}
	}
	fmt.Fprintf(w, "%s group %q and its %s.\n", r.verb("delete", "Deleted"), r.Group, plural(offsets, "committed offset"))
	r.writePartitions(w)
}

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
