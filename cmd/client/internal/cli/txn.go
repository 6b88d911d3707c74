package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
)

// countTimeout keeps a partition without a leader from holding up an abort.
const countTimeout = 2 * time.Second

func txnList(ctx context.Context, e *env, _ []string) (report, error) {
	statuses, err := awaitList(ctx, e, e.client.ListTransactions)
	return txnSummaries(listOf(statuses, summarizeTxn)), err
}

type txnSummary struct {
	ID          string                  `json:"id"`
	State       client.TransactionState `json:"state"`
	ProducerID  int64                   `json:"producer_id"`
	Epoch       int32                   `json:"epoch"`
	Started     time.Time               `json:"started,omitzero"`
	TimeoutMs   int64                   `json:"timeout_ms"`
	Coordinator int32                   `json:"coordinator"`
	Partitions  []topicPartition        `json:"partitions"`
}

func summarizeTxn(s client.TransactionStatus) txnSummary {
	return txnSummary{
		ID: s.ID, State: s.State, ProducerID: s.ProducerID, Epoch: s.Epoch, Started: s.Started.UTC(),
		TimeoutMs: s.Timeout.Milliseconds(), Coordinator: s.Coordinator,
		Partitions: listOf(s.Partitions, func(p client.TopicPartition) topicPartition { return topicPartition(p) }),
	}
}

func (r txnSummary) age() time.Duration { return max(time.Since(r.Started), 0).Truncate(time.Second) }

func (r txnSummary) byTopic() map[string][]int32 {
	partitions := map[string][]int32{}
	for _, p := range r.Partitions {
		partitions[p.Topic] = append(partitions[p.Topic], p.Partition)
	}
	return partitions
}

func (r txnSummary) topics() string {
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(r.byTopic())), ","), "-")
}

type txnSummaries []txnSummary

func (r txnSummaries) writeText(w io.Writer) {
	if len(r) > 0 {
		fmt.Fprintln(w, "ID\tSTATE\tAGE\tTIMEOUT\tPARTITIONS\tTOPICS")
	}
	for _, t := range r {
		fmt.Fprintf(w, "%s\t%s\t%v\t%v\t%d\t%s\n",
			printable(t.ID), t.State, t.age(), time.Duration(t.TimeoutMs)*time.Millisecond, len(t.Partitions), t.topics())
	}
}

type txnAbort struct{ guard }

func (c *txnAbort) run(ctx context.Context, e *env, args []string) error {
	statuses, err := awaitList(ctx, e, e.client.ListTransactions)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(statuses, func(s client.TransactionStatus) bool { return s.ID == args[0] })
	if i < 0 {
		return fmt.Errorf("%w: id %q has none open", client.ErrUnknownTransaction, args[0])
	}
	status := statuses[i]
	if status.State != client.TransactionOpen {
		return advisedError{
			ofKind(client.ErrTransactionEnded, fmt.Errorf("transaction %q is already %s, and that cannot be changed", status.ID, status.State)),
			"It ends once each of its partitions has a leader; see 'client cluster status'.",
		}
	}
	r := abortedTxn{txnSummary: summarizeTxn(status), stage: planned}
	r.MaxRecords = countUndecided(ctx, e, r.byTopic())
	if approved, err := c.approve(ctx, e, r); !approved {
		return err
	}
	err = awaitDone(e, func() error { return e.client.AbortTransaction(ctx, status) })
	if !errors.Is(err, client.ErrOutcomeUnknown) && (errors.Is(err, client.ErrTransactionEnded) || errors.Is(err, client.ErrUnknownTransaction)) {
		return fmt.Errorf("nothing was aborted, because transaction %q ended meanwhile: %w", status.ID, err)
	}
	if err != nil {
		return err
	}
	r.DryRun, r.State = false, client.TransactionAborted
	return e.print(r)
}

// countUndecided returns how many offsets committed reads are kept from, or -1.
// A transaction's records are among them, and so are others' that came later.
func countUndecided(ctx context.Context, e *env, partitions map[string][]int32) (count int64) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	for topic, numbers := range partitions {
		offsets, err := e.client.ListOffsets(ctx, client.OffsetQuery{Topic: topic, Partitions: numbers})
		if err != nil {
			return -1
		}
		for _, o := range offsets {
			count += o.EndOffset - o.StableOffset
		}
	}
	return count
}

type abortedTxn struct {
	txnSummary
	MaxRecords int64 `json:"max_records"`
	stage
}

func (r abortedTxn) writeText(w io.Writer) {
	records := "an unknown number of records"
	if r.MaxRecords >= 0 {
		records = "at most " + plural(r.MaxRecords, "record") + " so far"
	}
	fmt.Fprintf(w, "%s transaction %q, open for %v.\n", r.verb("abort", "Aborted"), r.ID, r.age())
	fmt.Fprintf(w, "That discards all it wrote, %s in %s (topics: %s), and any group offsets that it was to commit.\n",
		records, plural(len(r.Partitions), "partition"), r.topics())
}
