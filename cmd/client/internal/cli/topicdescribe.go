package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
)

// sizesWait bounds the wait for a leader that has failed since the topic was described.
const sizesWait = 3 * time.Second

func topicDescribe(ctx context.Context, e *env, args []string) (report, error) {
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return nil, err
	}
	partitions := listOf(topic.Partitions, func(p client.Partition) partitionDetail {
		return partitionDetail{
			Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, InSync: append([]int32{}, p.InSync...), // [], never null
			StartOffset: p.StartOffset, EndOffset: p.EndOffset, LocalStartOffset: -1, LocalBytes: -1, RemoteBytes: -1,
		}
	})
	addSizes(ctx, e, topic.Name, partitions)
	return topicDetail{topicSummary: summarize(topic), Holds: holdsOn(ctx, e, topic), Partitions: partitions, Unconfirmed: topic.Unconfirmed}, nil
}

type topicDetail struct {
	topicSummary
	// Holds has those in force. It is null if the cluster could not say.
	Holds       holdRecords       `json:"holds"`
	Partitions  []partitionDetail `json:"partitions"`
	Unconfirmed bool              `json:"unconfirmed,omitempty"`
}

type partitionDetail struct {
	Partition        int32   `json:"partition"`
	Leader           int32   `json:"leader"`
	Replicas         []int32 `json:"replicas"`
	InSync           []int32 `json:"in_sync"`
	StartOffset      int64   `json:"start_offset"`
	EndOffset        int64   `json:"end_offset"`
	LocalStartOffset int64   `json:"local_start_offset"`
	LocalBytes       int64   `json:"local_bytes"`
	RemoteBytes      int64   `json:"remote_bytes"`
}

func (r topicDetail) writeText(w io.Writer) {
	if r.Unconfirmed {
		fmt.Fprintln(w, "The broker that answered cannot reach the metadata's leader, so this may be out of date: ask another with -b.")
	}
	fmt.Fprintf(w, "Topic %q (%s) has %s.\n", r.Name, r.ID, r.shape())
	r.writePromises(w)
	for _, h := range r.Holds {
		fmt.Fprintf(w, "It is under hold %q until %s, placed by %s.\n", h.Name, h.end(), printable(h.PlacedBy))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Config)) {
		fmt.Fprintf(w, "  %s=%s\n", key, printable(r.Config[key]))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Inherited)) {
		if r.Config[key] == "" {
			fmt.Fprintf(w, "  %s=%s (inherited)\n", key, printable(r.Inherited[key]))
		}
	}
	tiered := r.settings().Tiers.Enabled || slices.ContainsFunc(r.Partitions, func(p partitionDetail) bool { return p.RemoteBytes > 0 })
	fmt.Fprint(w, "\nPARTITION\tLEADER\tREPLICAS\tIN SYNC\tSTART\tEND")
	if tiered {
		fmt.Fprint(w, "\tLOCAL START\tLOCAL\tREMOTE")
	}
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "\n%d\t%s\t%s\t%s\t%s\t%s", p.Partition, orDash(p.Leader, 0), joinIDs(p.Replicas), joinIDs(p.InSync),
			orDash(p.StartOffset, -1), orDash(p.EndOffset, -1))
		if tiered {
			fmt.Fprintf(w, "\t%s\t%s\t%s", orDash(p.LocalStartOffset, -1), spellBytes(p.LocalBytes), spellBytes(p.RemoteBytes))
		}
	}
	fmt.Fprintln(w)
}

// addSizes leaves -1 for a partition that cannot say.
func addSizes(ctx context.Context, e *env, topic string, partitions []partitionDetail) {
	query := client.OffsetQuery{Topic: topic, Sizes: true}
	for _, p := range partitions {
		if p.EndOffset >= 0 {
			query.Partitions = append(query.Partitions, p.Partition)
		}
	}
	if query.Partitions == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sizesWait)
	defer cancel()
	listed, _ := e.client.ListOffsets(ctx, query) // The rest is worth having without them.
	for _, o := range listed {
		if p := &partitions[o.Partition]; o.Size.Known {
			p.LocalStartOffset, p.LocalBytes, p.RemoteBytes = o.LocalStartOffset, o.Size.LocalBytes, o.Size.RemoteBytes
		}
	}
}

func spellBytes(bytes int64) string {
	if bytes < 0 {
		return "-"
	}
	return byteSize(bytes)
}
