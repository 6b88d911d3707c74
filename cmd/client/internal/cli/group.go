package cli

import (
	"context"
	"fmt"
	"io"
)

type groupList struct{ noFlags }

func (groupList) run(ctx context.Context, e *env, _ []string) error {
	stop := e.waiting()
	names, err := e.client.ListGroups(ctx)
	stop()
	if err != nil {
		return err
	}
	list := groupSummaries{}
	for _, name := range names {
		list = append(list, groupSummary{name})
	}
	return e.print(list)
}

type groupSummary struct {
	Group string `json:"group"`
}

type groupSummaries []groupSummary

func (r groupSummaries) writeText(w io.Writer) {
	for _, g := range r {
		fmt.Fprintln(w, printable(g.Group))
	}
}

type groupDescribe struct{ noFlags }

func (groupDescribe) run(ctx context.Context, e *env, args []string) error {
	r, err := describeGroup(ctx, e, args[0])
	if err != nil {
		return err
	}
	return e.print(r)
}

func describeGroup(ctx context.Context, e *env, name string) (groupDetail, error) {
	group, err := await(ctx, e, e.client.DescribeGroup, name)
	r := groupDetail{Group: group.Group, Coordinator: group.Coordinator, Members: []string{}, Partitions: []groupPartition{}}
	for _, p := range group.Partitions {
		r.Partitions = append(r.Partitions, groupPartition(p))
	}
	return r, err
}

type groupDetail struct {
	Group       string `json:"group"`
	Coordinator int32  `json:"coordinator"`
	// Members is empty: a group is only its offsets.
	Members    []string         `json:"members"`
	Partitions []groupPartition `json:"partitions"`
}

type groupPartition struct {
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	Committed   int64  `json:"committed"`
	StartOffset int64  `json:"start_offset"`
	EndOffset   int64  `json:"end_offset"`
	Lag         int64  `json:"lag"`
}

func (r groupDetail) writeText(w io.Writer) {
	fmt.Fprintln(w, "TOPIC\tPARTITION\tCOMMITTED\tEND\tLAG")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s", p.Topic, p.Partition, orDash(p.Committed, -1), orDash(p.EndOffset, -1), orDash(p.Lag, -1))
		if p.Committed >= 0 && p.Committed < p.StartOffset {
			fmt.Fprintf(w, " (%s deleted unread)", plural(p.StartOffset-p.Committed, "record"))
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
	r := deletedGroup{group, planned}
	if approved, err := c.approve(ctx, e, r); !approved {
		return err
	}
	stop := e.waiting()
	err = e.client.DeleteGroup(ctx, args[0])
	stop()
	if err != nil {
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
	r.groupDetail.writeText(w)
}
