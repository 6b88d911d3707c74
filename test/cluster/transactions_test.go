package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

func (f *fixture) initOverWire(id string, holder uint64, timeoutMs int64) *pb.Transaction {
	f.t.Helper()
	return mustAsk(f, pb.BrokerServiceClient.InitTransactions, &pb.InitTransactionsRequest{TransactionalId: id, Holder: holder, TimeoutMs: timeoutMs}).GetNext()
}

func (f *fixture) writeIn(x *pb.Transaction, topic string, sequence int32, value string) error {
	_, err := ask(f, pb.BrokerServiceClient.Produce, &pb.ProduceRequest{
		Topic: topic, TransactionalId: x.GetTransactionalId(), Records: []*pb.Record{{Value: []byte(value)}},
		Sequence: &pb.Sequence{ProducerId: x.GetProducerId(), Epoch: x.GetEpoch(), First: sequence},
	})
	return err
}

// wantEnd asks for a commit or an abort, and checks the outcome.
func (f *fixture) wantEnd(x *pb.Transaction, commit, wantCommitted bool) *pb.EndTransactionResponse {
	f.t.Helper()
	response := mustAsk(f, pb.BrokerServiceClient.EndTransaction, &pb.EndTransactionRequest{Transaction: x, Commit: commit})
	if response.GetCommitted() != wantCommitted {
		f.t.Fatalf("ending {%v} with commit=%v gave {%v}", x, commit, response)
	}
	return response
}

func (f *fixture) busyTransactions() []*pb.TransactionStatus {
	f.t.Helper()
	return mustAsk(f, pb.BrokerServiceClient.ListTransactions, &pb.ListTransactionsRequest{}).GetTransactions()
}

func (f *fixture) wantBusy(state pb.TransactionState) *pb.TransactionStatus {
	f.t.Helper()
	busy := f.busyTransactions()
	if len(busy) != 1 || busy[0].GetState() != state {
		f.t.Fatalf("the transactions are %v, want one in %v", busy, state)
	}
	return busy[0]
}

func (f *fixture) awaitNoTransactions() {
	f.t.Helper()
	eventually(f.t, "the transactions to end", func() error {
		if busy := f.busyTransactions(); len(busy) > 0 {
			return fmt.Errorf("there are %v", busy)
		}
		return nil
	})
}

// visible returns what a reader can see of a topic's first partition now.
func (f *fixture) visible(topic string, isolation pb.Isolation) (values []string) {
	f.t.Helper()
	for offset := int64(0); ; {
		response := mustAsk(f, pb.BrokerServiceClient.Fetch, &pb.FetchRequest{Topic: topic, Offset: offset, Isolation: isolation})
		for _, r := range response.GetRecords() {
			values = append(values, string(r.GetValue()))
		}
		if response.GetNextOffset() == offset {
			return values
		}
		offset = response.GetNextOffset()
	}
}

// wantVisible reads with the default isolation.
func (f *fixture) wantVisible(topic string, want ...string) {
	f.t.Helper()
	if got := f.visible(topic, pb.Isolation_ISOLATION_UNSPECIFIED); !slices.Equal(got, want) {
		f.t.Fatalf("a reader of %q sees %q, want %q", topic, got, want)
	}
}

func (f *fixture) sendValues(topic string, values ...string) {
	f.t.Helper()
	for _, v := range values {
		_, err := f.producer.Send(f.ctx, client.Record{Topic: topic, Value: []byte(v)})
		testkit.Must(f.t, err)
	}
}

func TestRecordsAndOffsetsCommitOrAbortTogether(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.addTopic("other", 1)
	member, x := f.joinOverWire(group, "member", reads(topic)), f.initOverWire("x", 1, 0)
	for i, v := range []string{"aborted", "committed", "aborted again"} {
		testkit.Must(t, f.writeIn(x, topic, 0, v))
		testkit.Must(t, f.writeIn(x, "other", 0, v))
		testkit.Must(t, member.commit(int64(i+1), x))
		f.restart(f.IDs()...) // An open transaction outlives every broker.
		x = f.wantEnd(x, v == "committed", v == "committed").GetNext()
	}
	f.awaitNoTransactions()
	f.wantVisible(topic, "committed")
	f.wantVisible("other", "committed")
	f.wantCommitted(2)
	testkit.WantEqual(t, "an uncommitted read", f.visible(topic, pb.Isolation_ISOLATION_UNCOMMITTED), "aborted", "committed", "aborted again")
}

func TestDelayedCommitOrAbortCannotAffectTheNextTransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	member, first := f.joinOverWire(group, "member", reads(topic)), f.initOverWire("x", 1, 0)
	testkit.Must(t, f.writeIn(first, topic, 0, "first"))
	second := f.wantEnd(first, true, true).GetNext()

	testkit.Must(t, f.writeIn(second, topic, 0, "second"))
	f.wantEnd(first, true, true) // The delayed commit.
	f.wantBusy(pb.TransactionState_TRANSACTION_STATE_OPEN)
	f.wantVisible(topic, "first")
	third := f.wantEnd(second, false, false).GetNext()

	testkit.Must(t, f.writeIn(third, topic, 0, "third"))
	f.wantEnd(second, false, false) // The delayed abort.
	_, err := ask(f, pb.BrokerServiceClient.EndTransaction, &pb.EndTransactionRequest{Transaction: first})
	f.wantCode(errcode.ProducerFenced, err)
	f.wantCode(errcode.TransactionEnded, member.commit(9, second))
	f.wantFenced(f.writeIn(second, topic, 1, "a delayed write"))
	f.wantEnd(third, true, true)
	f.awaitNoTransactions()
	f.wantVisible(topic, "first", "third")
	f.wantCommitted(-1)
}

// wantFenced accepts the refusal of the partition or of the coordinator, whichever saw the write first.
func (f *fixture) wantFenced(err error) {
	f.t.Helper()
	if errorCode(err) != errcode.TransactionEnded {
		f.wantCode(errcode.ProducerFenced, err)
	}
}

func TestTransactionalIDFencesItsEarlierHolder(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.addTopic("other", 1)
	zombie := f.initOverWire("x", 1, 0)
	testkit.Must(t, f.writeIn(zombie, topic, 0, "zombie"))
	heir := f.initOverWire("x", 2, 0)
	testkit.Must(t, f.writeIn(heir, topic, 0, "heir"))

	f.wantFenced(f.writeIn(zombie, topic, 1, "zombie"))
	f.wantFenced(f.writeIn(zombie, "other", 0, "zombie"))
	if response := f.wantEnd(zombie, true, false); response.GetNext() != nil {
		t.Errorf("the earlier holder is offered {%v}", response.GetNext())
	}
	f.wantEnd(heir, true, true)
	f.awaitNoTransactions()
	f.wantVisible(topic, "heir")
	f.sendValues("other", "plain")
	f.wantVisible("other", "plain")
}

// The partition's only replica is down, so its marker cannot be written while the coordinator lives.
func TestSuccessorFinishesWhatADeadCoordinatorHadDecided(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		state   pb.TransactionState
		records []string
		offset  int64
	}{
		{pb.TransactionState_TRANSACTION_STATE_COMMITTING, []string{"decided"}, 7},
		{pb.TransactionState_TRANSACTION_STATE_ABORTING, nil, -1},
	} {
		t.Run(test.state.String(), func(t *testing.T) {
			t.Parallel()
			f, commit := newFixture(t, cluster.Config{}, nil), test.records != nil
			_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "lone", ReplicationFactor: 1})
			testkit.Must(t, err)
			x := f.initOverWire("x", 1, 0)
			testkit.Must(t, f.writeIn(x, topic, 0, "decided"))
			testkit.Must(t, f.writeIn(x, "lone", 0, "decided"))
			testkit.Must(t, f.joinOverWire(group, "member", reads(topic)).commit(7, x))
			holder, err := f.Leader(f.ctx, "lone", 0)
			testkit.Must(t, err)

			f.Kill(holder)
			f.wantEnd(x, commit, commit)
			f.Kill(int(f.wantBusy(test.state).GetCoordinator()))
			testkit.Must(t, f.Restart(f.ctx, holder))

			f.awaitNoTransactions() // Nobody has asked the successor to end it.
			f.sendValues("lone", "later")
			f.wantVisible("lone", append(test.records, "later")...)
			f.wantVisible(topic, test.records...)
			f.wantCommitted(test.offset)
			f.wantEnd(x, !commit, commit)
		})
	}
}

// abandon opens a transaction with a record and an offset, puts a plain record
// behind it, and hands the group's partition on. It returns the waiting member.
func (f *fixture) abandon(x *pb.Transaction, member *wireMember) (heir *wireMember) {
	f.t.Helper()
	testkit.Must(f.t, member.commit(3, nil))
	testkit.Must(f.t, f.writeIn(x, topic, 0, "abandoned"))
	testkit.Must(f.t, member.commit(9, x))
	f.sendValues(topic, "behind")
	member.leave()
	return f.joinOverWire(group, "heir", reads(topic))
}

func (f *fixture) wantReleased(x *pb.Transaction, heir *wireMember, reason string) {
	f.t.Helper()
	heir.await(1)
	heir.wantStart(3)
	f.awaitNoTransactions()
	f.wantVisible(topic, "behind")
	response := f.wantEnd(x, true, false)
	if !strings.Contains(response.GetAbortReason(), reason) {
		f.t.Errorf("the producer is told {%v}, want %q in the reason", response, reason)
	}
	testkit.Must(f.t, f.writeIn(response.GetNext(), topic, 0, "it can go on"))
}

func TestVanishedProducersTransactionTimesOutAndReleasesRecordsAndOffsets(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	x := f.initOverWire("x", 1, 3000)
	heir := f.abandon(x, f.joinOverWire(group, "member", reads(topic)))
	for _, open := range f.busyTransactions() {
		f.Kill(int(open.GetCoordinator())) // The deadline must not die with it.
	}
	f.wantReleased(x, heir, "timeout")
}

func TestOperatorAbortsAVanishedProducersTransactionSooner(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	x := f.initOverWire("x", 1, 3_600_000)
	heir := f.abandon(x, f.joinOverWire(group, "member", reads(topic)))
	f.wantVisible(topic)
	if len(heir.last.GetAssignments()) > 0 {
		t.Fatalf("the heir got {%v} while its offset was in doubt", heir.last)
	}
	_, err := f.API(1).FetchOffsets(f.ctx, &pb.FetchOffsetsRequest{Group: group, Stable: true})
	f.wantCode(errcode.Unavailable, err)

	abort := &pb.AbortTransactionRequest{Transaction: f.wantBusy(pb.TransactionState_TRANSACTION_STATE_OPEN).GetTransaction()}
	mustAsk(f, pb.BrokerServiceClient.AbortTransaction, abort)
	f.wantReleased(x, heir, "operator")
	mustAsk(f, pb.BrokerServiceClient.AbortTransaction, abort) // A retry spares the next transaction.
	f.wantBusy(pb.TransactionState_TRANSACTION_STATE_OPEN)
}

// A subscription has no timer, so only being woken can bring it the records.
func TestReaderStopsAtTheLastStableOffsetAndIsWokenWhenItMoves(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	x, y := f.initOverWire("x", 1, 0), f.initOverWire("y", 1, 0)
	f.sendValues(topic, "before")
	testkit.Must(t, f.writeIn(x, topic, 0, "in x"))
	f.sendValues(topic, "between")
	testkit.Must(t, f.writeIn(y, topic, 0, "in y"))
	f.sendValues(topic, "after")

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	stream, err := f.API(1).FetchStream(ctx)
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&pb.FetchStreamRequest{Subscribe: []*pb.Subscription{{Id: 1, Fetch: &pb.FetchRequest{Topic: topic}, CreditBytes: 1 << 20}}}))
	wantUpTo := func(stable int64, want ...string) {
		t.Helper()
		var got []string
		var result *pb.FetchResponse
		for result.GetNextOffset() < stable {
			response, err := stream.Recv()
			testkit.Must(t, err)
			testkit.Must(t, errcode.FromProto(response.GetError()))
			result = response.GetResult()
			for _, r := range result.GetRecords() {
				got = append(got, string(r.GetValue()))
			}
		}
		if !slices.Equal(got, want) || result.GetNextOffset() != stable || result.GetStableOffset() != stable {
			t.Fatalf("read %q, ending with {%v}; want %q up to offset %d", got, result, want, stable)
		}
	}
	wantUpTo(1, "before")
	f.wantEnd(x, true, true)
	wantUpTo(3, "in x", "between")
	f.wantEnd(y, false, false)
	wantUpTo(7, "after")
}
