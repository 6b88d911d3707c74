package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

type clusterMoves struct {
	cancel bool
	guard  guard
	wait   moveWait
}

func (c *clusterMoves) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.cancel, "cancel", false, "send the moving partitions back, and end every decommission")
	c.guard.bind(flags)
	c.wait.bind(flags)
}

func (c *clusterMoves) run(ctx context.Context, e *env, _ []string) error {
	if c.cancel {
		return c.cancelMoves(ctx, e)
	}
	if c.guard != (guard{}) || c.wait.skip {
		return misuse("--dry-run, --yes and --no-wait go with --cancel")
	}
	list, err := listMoves(ctx, e)
	if err != nil {
		return err
	}
	return e.print(list)
}

// cancelMoves asks first only if a topic is to lose copies.
func (c *clusterMoves) cancelMoves(ctx context.Context, e *env) error {
	plan, err := await(ctx, e, e.client.CancelMoves, client.Cancel{DryRun: true})
	if err != nil {
		return err
	}
	r := movesCancelled{
		PartitionsMoving: plan.Partitions, BrokersKept: append([]int32{}, plan.BrokersKept...),
		TopicsShrinking: append([]string{}, plan.TopicsShrinking...), stage: planned,
	}
	c.guard.yes = c.guard.yes || len(plan.TopicsShrinking) == 0
	if approved, err := c.guard.approve(ctx, e, r); !approved {
		return err
	}
	if _, err := await(ctx, e, e.client.CancelMoves, client.Cancel{}); err != nil {
		return err
	}
	if err := c.wait.until(ctx, e, func(m client.Moves) bool { return m.Total == 0 }); err != nil {
		return err
	}
	r.DryRun, r.Finished = false, !c.wait.skip
	return e.print(r)
}

type movesCancelled struct {
	PartitionsMoving int      `json:"partitions_moving"`
	BrokersKept      []int32  `json:"brokers_kept"`
	TopicsShrinking  []string `json:"topics_shrinking"`
	Finished         bool     `json:"finished"`
	stage
}

func (r movesCancelled) writeText(w io.Writer) {
	moving := plural(r.PartitionsMoving, "partition")
	switch {
	case r.PartitionsMoving == 0:
		fmt.Fprintln(w, "No partition has a move to cancel.")
	case r.DryRun || r.Finished:
		fmt.Fprintf(w, "%s %s back.\n", r.verb("move", "Moved"), moving)
	default:
		fmt.Fprintf(w, "Moving %s back. %s\n", moving, followMoves)
	}
	for _, id := range r.BrokersKept {
		fmt.Fprintf(w, "%s the decommission of broker %d, which stays in the cluster.\n", r.verb("end", "Ended"), id)
	}
	for _, topic := range r.TopicsShrinking {
		fmt.Fprintf(w, "%s topic %q its lower replication factor again, without the copies made since.\n", r.verb("give", "Gave"), topic)
	}
}
