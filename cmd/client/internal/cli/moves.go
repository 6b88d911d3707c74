package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
)

type clusterDecommission struct {
	guard guard
	wait  moveWait
}

func (c *clusterDecommission) bind(flags *pflag.FlagSet) {
	c.guard.bind(flags)
	c.wait.bind(flags)
}

func (c *clusterDecommission) run(ctx context.Context, e *env, args []string) error {
	id, err := strconv.ParseInt(args[0], 10, 32)
	if err != nil || id < 1 {
		return misuse("%q is not a broker id; 'client cluster status' lists them", args[0])
	}
	request := client.Decommission{Broker: int32(id), DryRun: true}
	plan, err := await(ctx, e, e.client.DecommissionBroker, request)
	if errors.Is(err, client.ErrUnknownBroker) {
		return advisedError{err, "See the brokers with 'client cluster status'."}
	} else if err != nil {
		return err
	}
	r := decommissioned{Broker: request.Broker, PartitionsMoving: plan.Partitions, stage: planned}
	status, err := awaitList(ctx, e, e.client.ClusterStatus)
	if err != nil {
		return err
	}
	for _, broker := range status.Brokers {
		if broker.ID != request.Broker && !broker.Draining {
			r.BrokersLeft++
		}
	}
	if approved, err := c.guard.approve(ctx, e, r); !approved {
		return err
	}
	request.DryRun = false
	if _, err := await(ctx, e, e.client.DecommissionBroker, request); err != nil {
		return err
	}
	err = c.wait.until(ctx, e, func(m client.Moves) bool { return !slices.Contains(m.Draining, request.Broker) })
	if err != nil {
		return err
	}
	r.DryRun, r.Finished = false, !c.wait.skip
	return e.print(r)
}

type decommissioned struct {
	Broker           int32 `json:"broker"`
	PartitionsMoving int   `json:"partitions_moving"`
	BrokersLeft      int   `json:"brokers_left"`
	Finished         bool  `json:"finished"`
	stage
}

func (r decommissioned) writeText(w io.Writer) {
	moving := plural(r.PartitionsMoving, "partition")
	switch {
	case r.DryRun:
		fmt.Fprintf(w, "This would move %s off broker %d, and then remove it from the cluster for good.\n", moving, r.Broker)
	case r.Finished:
		fmt.Fprintf(w, "Moved %s off broker %d, and removed it from the cluster. Its directory can be deleted.\n", moving, r.Broker)
	default:
		fmt.Fprintf(w, "Moving %s off broker %d, which will then be removed. %s\n", moving, r.Broker, followMoves)
	}
	if r.BrokersLeft < 3 {
		fmt.Fprintf(w, "That leaves %s, so the metadata and the groups' offsets lose a copy, and tolerate no broker failure.\n", plural(r.BrokersLeft, "broker"))
	}
}

type clusterRebalance struct {
	dryRun bool
	wait   moveWait
}

func (c *clusterRebalance) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.dryRun, "dry-run", false, "say what would move, and move nothing")
	c.wait.bind(flags)
}

func (c *clusterRebalance) run(ctx context.Context, e *env, _ []string) error {
	plan, err := await(ctx, e, e.client.Rebalance, client.Rebalance{DryRun: c.dryRun})
	if err != nil {
		return err
	}
	r := rebalanced{PartitionsMoving: plan.Partitions, LeadersMoving: plan.Leaders, stage: stage{c.dryRun}}
	if !c.dryRun {
		if err := c.wait.until(ctx, e, func(m client.Moves) bool { return m.Total == 0 }); err != nil {
			return err
		}
		r.Finished = !c.wait.skip
	}
	return e.print(r)
}

type rebalanced struct {
	PartitionsMoving int  `json:"partitions_moving"`
	LeadersMoving    int  `json:"leaders_moving"`
	Finished         bool `json:"finished"`
	stage
}

func (r rebalanced) writeText(w io.Writer) {
	moving := "the replicas of " + plural(r.PartitionsMoving, "partition")
	switch {
	case r.PartitionsMoving == 0:
		moving = "the leader of " + plural(r.LeadersMoving, "partition")
	case r.LeadersMoving > 0:
		moving += fmt.Sprintf(", and the leader of %d more", r.LeadersMoving)
	}
	switch {
	case r.PartitionsMoving+r.LeadersMoving == 0:
		fmt.Fprintln(w, "The cluster is balanced: nothing more needs to move.")
	case r.DryRun || r.Finished:
		fmt.Fprintf(w, "%s %s.\n", r.verb("move", "Moved"), moving)
	default:
		fmt.Fprintf(w, "Moving %s. %s\n", moving, followMoves)
	}
}

func listMoves(ctx context.Context, e *env) (report, error) {
	moves, err := awaitList(ctx, e, e.client.ListMoves)
	details := listOf(moves.Partitions, func(move client.Move) moveDetail {
		move.Leaving = append([]int32{}, move.Leaving...)
		return moveDetail(move)
	})
	return moveList{Total: moves.Total, Moves: details, Draining: append([]int32{}, moves.Draining...)}, err
}

type moveList struct {
	Total    int          `json:"total"`
	Moves    []moveDetail `json:"moves"`
	Draining []int32      `json:"draining"`
}

type moveDetail struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	Leaving   []int32 `json:"leaving"`
	Copied    float64 `json:"copied"`
	Stalled   bool    `json:"stalled"`
}

func (r moveList) writeText(w io.Writer) {
	for _, id := range r.Draining {
		fmt.Fprintf(w, "Broker %d is being decommissioned.\n", id)
	}
	if r.Total == 0 {
		fmt.Fprintln(w, "No partition is moving.")
		return
	}
	fmt.Fprintln(w, "TOPIC\tPARTITION\tREPLICAS\tLEAVING\tCOPIED")
	for _, m := range r.Moves {
		copied := percent(m.Copied)
		if m.Stalled {
			copied = "no leader"
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\n", cmp.Or(m.Topic, "(coordinator)"), m.Partition, joinIDs(m.Replicas), joinIDs(m.Leaving), copied)
	}
	if more := r.Total - len(r.Moves); more > 0 {
		fmt.Fprintf(w, "And %d more.\n", more)
	}
}

const (
	movePollInterval = 200 * time.Millisecond
	followMoves      = "Follow the moves with 'client cluster moves'."
)

var errMovesCancelled = errors.New("the moves were cancelled before they had all finished")

// moveWait follows moves, which the brokers carry out whether or not anyone waits.
type moveWait struct{ skip bool }

func (m *moveWait) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&m.skip, "no-wait", false, "return once the replicas have begun to move")
}

// until has no deadline, since a copy takes as long as the data is large. It warns once if nothing advances.
func (m *moveWait) until(ctx context.Context, e *env, finished func(client.Moves) bool) error {
	if m.skip {
		return nil
	}
	var line atomic.Pointer[string]
	line.Store(new("moving"))
	defer e.Progress(func(elapsed time.Duration) string {
		return fmt.Sprintf("%s, %v", *line.Load(), elapsed.Truncate(time.Second))
	})()
	var first *client.Moves
	for advancedAt, warned := time.Now(), false; ; {
		moves, err := e.client.ListMoves(ctx)
		first = cmp.Or(first, &moves)
		switch {
		case err != nil:
			return stoppedWaiting(err)
		case moves.Cancellations != first.Cancellations:
			return errMovesCancelled
		case finished(moves):
			return nil
		}
		if now := describeMoves(moves); now != *line.Swap(&now) {
			advancedAt = time.Now()
		} else if !warned && time.Since(advancedAt) > e.timeout {
			warned = true
			e.Notef("warning: no progress in %v (%s); see what is down with 'client cluster status', or turn back with 'client cluster moves --cancel'", e.timeout, now)
		}
		if !wait.Sleep(ctx, movePollInterval) {
			return stoppedWaiting(ctx.Err())
		}
	}
}

func stoppedWaiting(cause error) error {
	return advisedError{fmt.Errorf("stopped waiting: %w", cause), "The moves go on by themselves. " + followMoves}
}

func describeMoves(moves client.Moves) string {
	if len(moves.Partitions) == 0 {
		return "the replicas are in place; removing the broker"
	}
	copied, stalled := 0.0, 0
	for _, move := range moves.Partitions {
		copied += move.Copied
		if move.Stalled {
			stalled++
		}
	}
	line := fmt.Sprintf("%s left to move, %s copied", plural(moves.Total, "partition"), percent(copied/float64(len(moves.Partitions))))
	if stalled > 0 {
		line += fmt.Sprintf(", %d with no leader", stalled)
	}
	return line
}

// percent rounds down, so that 100% means all.
func percent(share float64) string { return fmt.Sprintf("%d%%", int(100*share)) }
