package coordinator

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestANewTransactionalIDIsProposedSoThatItDisplacesNoRecentOne(t *testing.T) {
	f := newFixture(t)
	_, err := f.Transactions.InitTransactions(f.ctx, &api.InitTransactionsRequest{TransactionalId: "x", Holder: 1})
	testkit.Must(t, err)
	log := f.logs[coordstate.Of("x", len(f.logs))]
	first := log.Segments()[0]
	entries, err := log.Read(f.ctx, first, first, 1)
	testkit.Must(t, err)
	var command statepb.CoordinatorCommand
	testkit.Must(t, proto.Unmarshal(entries[0].Head, &command))
	if command.GetInit() == nil || !command.GetKeepRecent() {
		t.Errorf("the entry is {%v}", &command)
	}
}
