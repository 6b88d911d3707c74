//go:build interop

package interop

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// transactionsTool is the class behind kafka-transactions.sh.
const transactionsTool = "org.apache.kafka.tools.TransactionsCommand"

// leaveOpen writes a record to both partitions of "orders", in a transaction that does not end.
func (f *fixture) leaveOpen(id string, options ...kgo.Opt) (producerID int64) {
	franz := embedded.Franz(f.t, []string{f.kafkaAddr(1)}, append(options, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute),
		kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	testkit.Must(f.t, franz.BeginTransaction())
	testkit.Must(f.t, franz.ProduceSync(f.context(), &kgo.Record{Value: []byte(id)}, &kgo.Record{Partition: 1, Value: []byte(id)}).FirstErr())
	producerID, _, err := franz.ProducerID(f.context())
	testkit.Must(f.t, err)
	return producerID
}

func TestTransactionToolFindsAndEndsOpenTransactions(t *testing.T) {
	f := newFixture(t)
	f.createTopic("orders", 2)
	stuck, forgotten := f.leaveOpen("stuck"), f.leaveOpen("forgotten", embedded.FirstTransactionProtocol())
	tool := func(args ...string) string { return run(t, f.tool(transactionsTool, args...)) }

	wantMatches(t, tool("list", "--duration-filter", "0", "--transactional-id-pattern", "stuck|forgot.*"),
		fmt.Sprintf(`^stuck\s+[123]\s+%d\s+Ongoing`, stuck), fmt.Sprintf(`^forgotten\s+[123]\s+%d\s+Ongoing`, forgotten))
	wantMatches(t, tool("describe", "--transactional-id", "stuck"), `\sstuck\s+\d+\s+0\s+Ongoing\s+600000\s+\d+\s+\d+\s+orders-[01],orders-[01]`)
	wantMatches(t, tool("describe-producers", "--topic", "orders", "--partition", "0"),
		fmt.Sprintf(`^%d\s+0\s+-1\s+0\s+\d+\s+0\s`, stuck), fmt.Sprintf(`^%d\s+0\s+-1\s+0\s+\d+\s+1\s`, forgotten))
	// Both are past this timeout, so the tool checks them with their coordinators, which know them.
	wantMatches(t, tool("find-hanging", "--broker-id", "1", "--max-transaction-timeout", "0"), `\ATopic\s+Partition\s.*\s*\z`)

	tool("abort", "--topic", "orders", "--partition", "0", "--start-offset", "0")
	tool("forceTerminateTransaction", "--transactionalId", "forgotten")
	for id, want := range map[string]client.TransactionState{"stuck": client.TransactionAborted, "forgotten": client.TransactionEmpty} {
		eventually(t, "the end of "+id, func() error {
			if status, err := f.client.DescribeTransaction(f.context(), id); err != nil || status.State != want {
				return fmt.Errorf("it is %+v, %w", status, err)
			}
			return nil
		})
	}
	later := numbered("later-%d", 0, 10)
	f.produceValues("orders", later)
	wantLines(t, "committed records", sorted(f.readValues("orders")), later)
}

func TestJavaTakesAnEpochForEachTransactionAndOutlivesATimeout(t *testing.T) {
	f := newFixture(t)
	f.createTopic("epochs", 1)
	wantLines(t, "what Java saw", lines(run(t, java(t, "Epochs", f.bootstrap))),
		[]string{"open: [steady]", "epoch 1", "open: [steady]", "epoch 2", "InvalidProducerEpochException"})
	wantLines(t, "committed records", f.readValues("epochs"), []string{"first", "second", "in time"})
}
