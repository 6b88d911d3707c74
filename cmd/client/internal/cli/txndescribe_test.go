package cli

import (
	"testing"

	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestTheTransactionThatHoldsUpAPartitionCanBeTracedToItsID(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 3)
		commit := s.holdOpen("t", "import")
		producers := decoded[producerSummaries](s.run("txn producers t --json"))
		open := decoded[txnDetail](s.run("txn describe import --json"))
		if len(producers) != 2 || producers[0].LastSequence != 2 || producers[0].OpenOffset != -1 ||
			producers[1].ProducerID != open.ProducerID || producers[1].OpenOffset != 3 {
			t.Errorf("the producers are %+v, and the transaction is %+v", producers, open)
		}
		s.run("txn describe import").reports("open", "Started:", "TOPIC")
		s.run("txn producers t -p 0").reports("OPEN SINCE OFFSET")

		commit()
		if ended := decoded[txnDetail](s.run("txn describe import --json")); ended.State != "committed" || ended.Epoch != open.Epoch || len(ended.Partitions) > 0 {
			t.Errorf("after the commit the transaction is %+v", ended)
		}
		s.run("txn describe export").exits(ExitFailure, `"export" has never been used`)
		s.run("txn producers t -p 1").exits(ExitFailure, "partition")
		s.run("txn producers absent").exits(ExitFailure, "absent")
	})
}
