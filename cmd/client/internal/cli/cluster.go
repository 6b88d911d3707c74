package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

var errUnhealthy = errors.New("the cluster is not healthy")

type clusterStatus struct{ check bool }

func (c *clusterStatus) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.check, "check", false, "exit with 1 unless the cluster is healthy")
}

func (c *clusterStatus) run(ctx context.Context, e *env, _ []string) error {
	status, err := awaitList(ctx, e, e.client.ClusterStatus)
	if err != nil {
		return err
	}
	r := clusterDetail{
		ClusterID: status.ClusterID, Healthy: status.Healthy, MetadataLeader: status.MetadataLeader,
		Brokers:  listOf(status.Brokers, func(b client.Broker) brokerDetail { return brokerDetail(b) }),
		Problems: append([]string{}, status.Problems...), Warnings: append([]string{}, status.Warnings...),
	}
	err = e.print(r)
	for _, warning := range r.Warnings {
		e.Notef("warning: %s", warning)
	}
	if err == nil && c.check && !r.Healthy {
		return fmt.Errorf("%w: %s", errUnhealthy, cmp.Or(r.Problems...))
	}
	return err
}

type clusterDetail struct {
	ClusterID      string         `json:"cluster_id"`
	Healthy        bool           `json:"healthy"`
	MetadataLeader int32          `json:"metadata_leader"`
	Brokers        []brokerDetail `json:"brokers"`
	Problems       []string       `json:"problems"`
	Warnings       []string       `json:"warnings"`
}

type brokerDetail struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Rack     string `json:"rack"`
	Alive    bool   `json:"alive"`
	Draining bool   `json:"draining"`
}

func (r clusterDetail) writeText(w io.Writer) {
	if r.Healthy {
		fmt.Fprintf(w, "Cluster %s is healthy.\n", r.ClusterID)
	} else {
		fmt.Fprintf(w, "Cluster %s is not healthy:\n", r.ClusterID)
	}
	for _, problem := range r.Problems {
		fmt.Fprintf(w, "  %s\n", problem)
	}
	fmt.Fprintln(w, "\nBROKER\tADDRESS\tRACK\tSTATE")
	for _, b := range r.Brokers {
		state := "down"
		if b.Alive {
			state = "alive"
		}
		if b.Draining {
			state += ", being decommissioned"
		}
		if b.ID == r.MetadataLeader {
			state += ", leads the metadata"
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\n", b.ID, b.Address, printable(cmp.Or(b.Rack, "-")), state)
	}
}
