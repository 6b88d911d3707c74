package brokercmd

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/millpond-log/millpond/internal/tools/offline"
)

const verifyHelp = `Check every checksum in a stopped node's directory. It changes nothing, and
exits 1 if anything is damaged.

A node that is started with damage repairs it from the other replicas.`

const recoverHelp = `Make a working cluster of one from a stopped node, when a majority of the
brokers is lost for good. Copy the directory first, and choose the node that was
the last to run.

The node keeps all that it has. Acknowledged writes that had not reached it are
lost, as are partitions and consumer groups of which it had no replica. The
cluster gets a new id, so the old members can no longer talk to it.`

func newVerifyCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "verify", Short: "Check a stopped node's directory", Long: verifyHelp, Args: cobra.NoArgs, PreRunE: applyEnv,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return failed(verify(dir, cmd.OutOrStdout()))
		},
	}
	cmd.Flags().StringVar(&dir, "dir", defaultDir, "the node's data `DIR`")
	return cmd
}

func verify(dir string, out io.Writer) error {
	findings, err := offline.Verify(dir)
	if err != nil {
		return err
	}
	for _, problem := range findings.Problems {
		fmt.Fprintln(out, problem)
	}
	fmt.Fprintf(out, "Checked %d replicas: %d entries, %d bytes. Problems: %d.\n",
		findings.Replicas, findings.Entries, findings.Bytes, len(findings.Problems))
	if len(findings.Problems) > 0 {
		return errors.New("the directory is damaged; start the node to repair it from the other replicas, or run `broker recover` if there are none")
	}
	return nil
}

func newRecoverCommand() *cobra.Command {
	var dir string
	var accepted bool
	cmd := &cobra.Command{
		Use: "recover", Short: "Make a new cluster from a survivor, losing what it lacks", Long: recoverHelp, Args: cobra.NoArgs, PreRunE: applyEnv,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !accepted {
				return errors.New("recover loses the acknowledged writes that this node lacks; if the other brokers are gone for good, give --accept-data-loss")
			}
			salvage, err := offline.Recover(dir)
			if err != nil {
				return failed(err)
			}
			return failed(reportSalvage(salvage, cmd.OutOrStdout()))
		},
	}
	cmd.Flags().StringVar(&dir, "dir", defaultDir, "the node's data `DIR`")
	cmd.Flags().BoolVar(&accepted, "accept-data-loss", false, "confirm that the other brokers will never return")
	return cmd
}

func reportSalvage(s offline.Salvage, out io.Writer) error {
	fmt.Fprintf(out, "Broker %d is now the only member of the new cluster %s. It kept:\n\n", s.Node, s.ClusterID)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TOPIC\tPARTITION\tSTART\tEND\tREPLICAS BEFORE\tNOTE")
	for _, p := range s.Partitions {
		var notes []string
		if p.Loss != "" {
			notes = append(notes, p.Loss)
		}
		if p.Committed+p.Aborted > 0 {
			notes = append(notes, fmt.Sprintf("open transactions: %d committed, %d aborted", p.Committed, p.Aborted))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", p.Topic, p.Partition, p.Start, p.End, p.Replicas, strings.Join(notes, "; "))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nConsumer groups whose offsets were kept: %d, from %d of %d coordinators.\n", s.Groups, s.Coordinators-s.LostCoordinators, s.Coordinators)
	if s.RewoundGroups > 0 {
		fmt.Fprintf(out, "Groups that had read past END, and were moved back to it: %d.\n", s.RewoundGroups)
	}
	_, err := fmt.Fprintln(out, `Offsets from END on will be used again, and a transaction may be there in part.

Start this node without --peers, restart the clients, add nodes with empty
directories and --join, and give each topic its replicas back with 'topic alter -r'.
If the cluster had an --object-store, give every node the same one, and keep the old
cluster's folder there. A backup of the new cluster needs a new place.`)
	return err
}
