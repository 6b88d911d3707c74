package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/internal/version"
)

// command is a struct that holds its own flags.
type command interface {
	bind(*pflag.FlagSet)
	run(ctx context.Context, e *env, args []string) error
}

// query is a command that has no flags and changes nothing. Its report is printed unless it fails.
type query func(ctx context.Context, e *env, args []string) (report, error)

func (query) bind(*pflag.FlagSet) {}

func (q query) run(ctx context.Context, e *env, args []string) error {
	r, err := q(ctx, e, args)
	if err != nil {
		return err
	}
	return e.print(r)
}

func newRoot(e *env) *cobra.Command {
	root := parent("client", "Write, read and administer the topics of a Millpond cluster",
		parent("topic", "Manage topics",
			e.leaf("create NAME", "Create a topic", &topicCreate{}),
			e.leaf("list", "List the topics", query(topicList)),
			e.leaf("describe NAME", "Show a topic's settings, replicas and offsets", query(topicDescribe)),
			e.leaf("alter NAME", "Change a topic", &topicAlter{}),
			e.leaf("reassign NAME [PARTITION=ID,...]...", "Move partitions to the brokers named, or cancel their moves", &topicReassign{}),
			e.leaf("delete NAME", "Delete a topic and its records", &topicDelete{}),
			e.leaf("trim NAME", "Delete a topic's oldest records", &topicTrim{}),
		),
		e.leaf("produce TOPIC [FILE...]", "Send each line of the files, or of standard input, as a record", &produce{}),
		e.leaf("consume TOPIC...", "Print records, one value on each line", &consume{}),
		parent("group", "Manage consumer groups",
			e.leaf("list", "List the groups", query(groupList)),
			e.leaf("describe NAME", "Show a group's members, assignment and lag", query(groupDescribe)),
			e.leaf("seek NAME", "Move a group's offsets in a topic", &groupSeek{}),
			e.leaf("delete NAME", "Delete a group and its offsets", &groupDelete{}),
		),
		parent("txn", "Inspect and abort transactions",
			e.leaf("list", "List the transactions that are open or still ending", query(txnList)),
			e.leaf("describe ID", "Show an id's open transaction, or else its last", query(txnDescribe)),
			e.leaf("producers TOPIC", "List the producers that a topic's partitions remember", &txnProducers{}),
			e.leaf("abort ID", "Abort an open transaction, so that readers can pass it", &txnAbort{}),
		),
		parent("pipeline", "Inspect and reset stream pipelines",
			e.leaf("list", "List the pipelines, and what they read and write", query(pipelineList)),
			e.leaf("describe NAME", "Show a pipeline's graph, checkpoint and recent batches", query(pipelineDescribe)),
			e.leaf("reset NAME", "Drop a pipeline's state, so that it computes its output again", &pipelineReset{}),
		),
		parent("backup", "Copy a cluster to a directory or a bucket, and restore it",
			e.leaf("run", "Copy what the backup lacks, once or continuously", &backupRun{}),
			e.leaf("status", "Show the times as of which a backup can be restored; needs no broker", &backupStatus{}),
			e.leaf("restore", "Fill an empty cluster, or add one topic, as of a time", &backupRestore{}),
			e.leaf("verify", "Read every byte of a backup, and name what is damaged; needs no broker", &backupVerify{}),
			e.leaf("prune", "Free the space that only earlier times need; needs no broker", &backupPrune{}),
		),
		parent("hold", "Keep everything in a topic, whatever its retention",
			e.leaf("add NAME", "Stop retention, trims, compaction and deletion in a topic", &holdAdd{}),
			e.leaf("list", "List every hold that was ever placed, with who and when", query(holdList)),
			e.leaf("release NAME", "End a hold, so that records can be removed again", &holdRelease{}),
		),
		parent("cluster", "Inspect and configure the cluster, and move replicas",
			e.leaf("status", "Show the brokers and the health of the replicas", &clusterStatus{}),
			parent("config", "Show and change the cluster's defaults and bounds",
				e.leaf("list", "List the settings, and where their values come from", &configList{}),
				e.leaf("set KEY=VALUE...", "Set keys; no existing topic loses records by it", &configChange{}),
				e.leaf("unset KEY...", "Return keys to their defaults", &configChange{unset: true}),
			),
			e.leaf("disks [TOPIC...]", "Show each broker's disk, and the size of the topics' replicas", query(clusterDisks)),
			e.leaf("quorum", "Show who votes on the metadata, and how far each broker has copied it", query(clusterQuorum)),
			e.leaf("elect [TOPIC]", "Hand partitions to their preferred leaders now", &clusterElect{}),
			e.leaf("moves", "Show the replicas that are moving, or cancel their moves", &clusterMoves{}),
			e.leaf("rebalance", "Even out replicas and leaders over the brokers", &clusterRebalance{}),
			e.leaf("decommission ID", "Move everything off a broker, live or dead, and remove it", &clusterDecommission{}),
		),
		parent("user", "Manage the users of a cluster with TLS",
			e.leaf("create NAME", "Create a user, and print its new password", &userPassword{create: true}),
			e.leaf("list", "List the users", query(userList)),
			e.leaf("password NAME", "Replace a user's password, and print the new one", &userPassword{}),
			e.leaf("delete NAME", "Delete a user and its ACLs", &userDelete{}),
		),
		parent("acl", "Say what users may do; all else is denied",
			e.leaf("grant USER PERMISSION", "Allow a user to read, write or admin the resources named", &aclChange{}),
			e.leaf("revoke USER PERMISSION", "Take back exactly what was granted", &aclChange{revoke: true}),
			e.leaf("allow USER OPERATIONS", "Allow Kafka's operations, such as read,describe-configs; USER can be '*'", &bindingChange{}),
			e.leaf("deny USER OPERATIONS", "Deny Kafka's operations, whatever allows them", &bindingChange{deny: true}),
			e.leaf("remove USER OPERATIONS", "Remove exactly what was allowed, or with --deny denied", &bindingChange{remove: true}),
			e.leaf("list [USER]", "List the ACLs", query(aclList)),
		),
		parent("bench", "Measure throughput and latency",
			e.leaf("produce TOPIC", "Write random records as fast as possible", &benchWrite{}),
			e.leaf("consume TOPIC", "Read a topic from its start as fast as possible", &benchRead{}),
			e.leaf("latency TOPIC", "Time acknowledgements, one record at a time or at a fixed rate", &benchWrite{oneAtATime: true}),
		),
	)
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, version.String()
	root.SetOut(e.Out)
	root.SetErr(e.Err)
	flags := root.PersistentFlags()
	flags.StringVarP(&e.brokers, "brokers", "b", cmp.Or(e.getenv("MILLPOND_BROKERS"), "127.0.0.1:7420"), "`HOST:PORT,...` of one or more brokers; also MILLPOND_BROKERS")
	flags.BoolVar(&e.json, "json", false, "print JSON")
	flags.DurationVar(&e.timeout, "timeout", 30*time.Second, "how long to keep trying each request")
	e.login.bind(flags)
	return root
}

// parent groups commands. Cobra would answer a mistyped one with help and exit code 0.
func parent(name, summary string, children ...*cobra.Command) *cobra.Command {
	var names []string
	for _, child := range children {
		names = append(names, child.Name())
	}
	cmd := &cobra.Command{
		Use: name, Short: summary, Args: cobra.ArbitraryArgs, DisableFlagsInUseLine: true,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}, // the command is the likelier mistake
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return misuse("name a command: %s", strings.Join(names, ", "))
			}
			return misuse("unknown command %q; the commands are %s", args[0], strings.Join(names, ", "))
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

func (e *env) leaf(use, summary string, c command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: summary, Args: argumentsOf(use),
		RunE: func(cmd *cobra.Command, args []string) error {
			e.NotesAsJSON = e.json && !e.ErrIsTerminal
			if err := e.connect(c); err != nil {
				return err
			}
			defer e.client.Close()
			return c.run(cmd.Context(), e, args)
		},
	}
	cmd.Flags().SortFlags = false
	c.bind(cmd.Flags())
	return cmd
}

// argumentsOf checks arguments against a usage line such as "produce TOPIC [FILE...]".
func argumentsOf(use string) cobra.PositionalArgs {
	names := strings.Fields(use)[1:]
	return func(_ *cobra.Command, args []string) error {
		for i, name := range names {
			if !strings.HasPrefix(name, "[") && (i >= len(args) || args[i] == "") {
				return fmt.Errorf("%s is missing", strings.TrimSuffix(name, "..."))
			}
		}
		if len(args) > len(names) && !strings.Contains(use, "...") {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
