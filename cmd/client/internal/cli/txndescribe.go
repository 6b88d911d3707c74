package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

func txnDescribe(ctx context.Context, e *env, args []string) (report, error) {
	status, err := await(ctx, e, e.client.DescribeTransaction, args[0])
	return txnDetail{summarizeTxn(status)}, err
}

type txnDetail struct{ txnSummary }

func (r txnDetail) writeText(w io.Writer) {
	fmt.Fprintf(w, "ID:\t%s\nState:\t%s\nProducer:\t%d, epoch %d\n", printable(r.ID), r.State, r.ProducerID, r.Epoch)
	if !r.Started.IsZero() {
		fmt.Fprintf(w, "Started:\t%s, %v ago\n", r.Started.Format(time.RFC3339), r.age())
	}
	fmt.Fprintf(w, "Timeout:\t%v\nCoordinator:\tbroker %d\n", time.Duration(r.TimeoutMs)*time.Millisecond, r.Coordinator)
	partitions := r.byTopic()
	if len(partitions) > 0 {
		fmt.Fprintln(w, "\nTOPIC\tPARTITIONS")
	}
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		fmt.Fprintf(w, "%s\t%s\n", topic, strings.Join(listOf(partitions[topic], func(n int32) string { return fmt.Sprint(n) }), ","))
	}
}

type txnProducers struct{ partition partitionFlag }

func (c *txnProducers) bind(flags *pflag.FlagSet) {
	c.partition.bind(flags, "list only those of partition `N`")
}

func (c *txnProducers) run(ctx context.Context, e *env, args []string) error {
	numbers := c.partition.list()
	if len(numbers) == 0 {
		topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
		if err != nil {
			return err
		}
		for number := range topic.Partitions {
			numbers = append(numbers, int32(number))
		}
	}
	r := producerSummaries{}
	for _, number := range numbers {
		producers, err := await(ctx, e, e.client.DescribeProducers, client.TopicPartition{Topic: args[0], Partition: number})
		if err != nil {
			return err
		}
		for _, p := range producers {
			r = append(r, producerSummary{number, p.ProducerID, p.Epoch, p.LastSequence, p.Active.UTC(), p.OpenOffset})
		}
	}
	return e.print(r)
}

type producerSummary struct {
	Partition    int32     `json:"partition"`
	ProducerID   int64     `json:"producer_id"`
	Epoch        int32     `json:"epoch"`
	LastSequence int32     `json:"last_sequence"`
	Active       time.Time `json:"active"`
	OpenOffset   int64     `json:"open_offset"`
}

type producerSummaries []producerSummary

func (r producerSummaries) writeText(w io.Writer) {
	if len(r) > 0 {
		fmt.Fprintln(w, "PARTITION\tPRODUCER\tEPOCH\tLAST SEQUENCE\tLAST ACTIVE\tOPEN SINCE OFFSET")
	}
	for _, p := range r {
		fmt.Fprintf(w, "%d\t%d\t%d\t%s\t%s\t%s\n",
			p.Partition, p.ProducerID, p.Epoch, orDash(p.LastSequence, -1), p.Active.Format(time.RFC3339), orDash(p.OpenOffset, -1))
	}
}
