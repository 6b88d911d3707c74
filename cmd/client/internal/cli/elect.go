package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

type clusterElect struct{ partition partitionFlag }

func (c *clusterElect) bind(flags *pflag.FlagSet) {
	c.partition.bind(flags, "only partition `N` of the topic")
}

func (c *clusterElect) run(ctx context.Context, e *env, args []string) error {
	partitions, err := c.choose(ctx, e, args)
	if err != nil {
		return err
	}
	elections, err := await(ctx, e, e.client.ElectLeaders, partitions)
	if err != nil {
		return err
	}
	r, failed := electionList{}, error(nil)
	for _, election := range elections {
		detail := electionDetail{Topic: election.Topic, Partition: election.Partition, PreferredLeader: election.Preferred, Elected: election.Elected}
		if election.Err != nil {
			detail.Error = election.Err.Error()
			failed = fmt.Errorf("partition %d of %q is not led by broker %d: %w", election.Partition, election.Topic, election.Preferred, election.Err)
		}
		if election.Elected || election.Err != nil {
			r = append(r, detail)
		}
	}
	if err := e.print(r); err != nil {
		return err
	}
	return failed
}

// choose returns nothing for the whole cluster.
func (c *clusterElect) choose(ctx context.Context, e *env, args []string) ([]client.TopicPartition, error) {
	if len(args) == 0 {
		if c.partition.given {
			return nil, misuse("-p needs a topic")
		}
		return nil, nil
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return nil, err
	}
	all := listOf(topic.Partitions, func(p client.Partition) client.TopicPartition {
		return client.TopicPartition{Topic: topic.Name, Partition: p.Partition}
	})
	if !c.partition.given {
		return all, nil
	}
	if err := c.partition.check(topic, position.Position{}); err != nil {
		return nil, err
	}
	return all[c.partition.value:][:1], nil
}

// electionList leaves out the partitions that had their preferred leader.
type electionList []electionDetail

type electionDetail struct {
	Topic           string `json:"topic"`
	Partition       int32  `json:"partition"`
	PreferredLeader int32  `json:"preferred_leader"`
	Elected         bool   `json:"elected"`
	Error           string `json:"error,omitempty"`
}

func (r electionList) writeText(w io.Writer) {
	if len(r) == 0 {
		fmt.Fprintln(w, "Each partition has its preferred leader already.")
		return
	}
	fmt.Fprintln(w, "TOPIC\tPARTITION\tPREFERRED\tOUTCOME")
	for _, e := range r {
		outcome := "elected"
		if !e.Elected {
			outcome = e.Error
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", e.Topic, e.Partition, e.PreferredLeader, outcome)
	}
}
