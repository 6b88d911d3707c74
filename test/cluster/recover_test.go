package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// openTransaction writes one record to a topic in a transaction, and stages an offset for the group of the same name.
func (f *fixture) openTransaction(name string) *millpondv1.Transaction {
	f.t.Helper()
	api := f.API(1)
	started, err := api.InitTransactions(f.ctx, &millpondv1.InitTransactionsRequest{TransactionalId: name, Holder: 1})
	testkit.Must(f.t, err)
	txn := started.GetNext()
	_, err = api.Produce(f.ctx, &millpondv1.ProduceRequest{
		Topic: name, Records: []*millpondv1.Record{{Value: []byte("in the " + name + " transaction")}}, TransactionalId: name,
		Sequence: &millpondv1.Sequence{ProducerId: txn.GetProducerId(), Epoch: txn.GetEpoch()},
	})
	testkit.Must(f.t, err)
	_, err = api.CommitOffsets(f.ctx, &millpondv1.CommitOffsetsRequest{Group: name, Transaction: txn, Offsets: []*millpondv1.GroupOffset{{Topic: name, Offset: 1}}})
	testkit.Must(f.t, err)
	return txn
}

// decideWithoutMarkers commits a transaction whose partition can take no marker, and returns a broker that has the decision.
func (f *fixture) decideWithoutMarkers(txn *millpondv1.Transaction, topicID string) (coordinator int) {
	f.t.Helper()
	for _, id := range f.IDs() {
		f.FailWrites(id, topicID)
	}
	ctx, cancel := context.WithCancel(f.ctx)
	ended := make(chan struct{})
	defer func() { cancel(); <-ended }()
	go func() {
		defer close(ended)
		_, _ = f.API(1).EndTransaction(ctx, &millpondv1.EndTransactionRequest{Transaction: txn, Commit: true}) // It waits for the marker.
	}()
	eventually(f.t, "the decision", func() error {
		listed, err := f.API(1).ListTransactions(f.ctx, &millpondv1.ListTransactionsRequest{})
		for _, status := range listed.GetTransactions() {
			if status.GetState() == millpondv1.TransactionState_TRANSACTION_STATE_COMMITTING {
				coordinator = int(status.GetCoordinator())
				return nil
			}
		}
		return fmt.Errorf("the transactions are {%v}, %w", listed, err)
	})
	return coordinator
}

// reconnect replaces the client, as users must after a recovery.
func (f *fixture) reconnect() {
	f.t.Helper()
	fresh, err := client.New(client.Config{Brokers: f.Addrs(), Timeout: patience})
	testkit.Must(f.t, err)
	testkit.Must(f.t, f.client.Close())
	f.client = fresh
	f.producer = f.newProducer(client.ProducerConfig{})
}

func TestRecoverMakesANewClusterOfASurvivorThatGrowsBack(t *testing.T) {
	survivor, config := 0, noScrub()
	config.Spares = 2
	config.Prepare = func(id int, cmd *exec.Cmd) {
		if id == survivor {
			at := slices.Index(cmd.Args, "--peers")
			cmd.Args = slices.Delete(cmd.Args, at, at+2)
		}
	}
	e := newEstate(t, config, nil)
	e.writeAll()
	e.addTopic(client.TopicSpec{Name: "single", Partitions: 3, ReplicationFactor: 1})
	e.addTopic(client.TopicSpec{Name: "open"})
	decided := e.addTopic(client.TopicSpec{Name: "decided"})
	e.openTransaction("open")
	txn := e.openTransaction("decided")
	for _, id := range e.IDs() {
		for _, text := range []string{"in the open transaction", "in the decided transaction", value(2), group} {
			e.awaitOnDisk(id, text, true)
		}
	}
	survivor = e.decideWithoutMarkers(txn, decided.ID)
	old := e.IDs(survivor)

	wantRefusal(t, e.offline(survivor, "recover", "--accept-data-loss"), "is locked")
	e.Kill(survivor)
	e.append(2)
	e.want = e.want[:3] // Those two never reached the survivor.
	e.Kill(old...)
	for _, id := range e.IDs() {
		e.HealDisk(id)
	}

	before, err := snapshot(e.Dir(survivor))
	testkit.Must(t, err)
	unconfirmed := e.offline(survivor, "recover")
	unconfirmed.wantExit(t, 2)
	unconfirmed.stderr.await(t, "--accept-data-loss")
	if after, err := snapshot(e.Dir(survivor)); err != nil || !maps.Equal(before, after) {
		t.Fatalf("a refused recovery changed the directory (%v)", err)
	}

	recovery := e.offline(survivor, "recover", "--accept-data-loss")
	recovery.wantExit(t, 0)
	for _, line := range []string{
		fmt.Sprintf(`Broker %d is now the only member`, survivor),
		`(?m)^log +0 +0 +3 +3 *$`,
		`(?m)^open +0 +0 +2 +3 +open transactions: 0 committed, 1 aborted$`,
		`(?m)^decided +0 +0 +2 +3 +.*open transactions: 1 committed, 0 aborted$`,
		`(?s)(single[^\n]*this node had no replica.*){2}`,
		`Consumer groups whose offsets were kept: 2, from 8 of 8 coordinators`,
		`--object-store, give every node the same one`,
	} {
		recovery.stdout.await(t, line)
	}

	// The old members come back, with a majority of the old cluster, and write on.
	e.Forget(old[0])
	e.Forget(old[1])
	e.restart(survivor)
	testkit.Must(t, e.Restart(e.ctx, old...))
	eventually(t, "the old cluster to take a write", func() error {
		_, err := e.API(old[0]).Produce(e.ctx, sequenced(9, 0, "from the old cluster"))
		return err
	})
	e.reconnect()
	e.wantBrokers(survivor)
	e.wantAll()
	e.wantValues("open", 0)
	e.wantValues("decided", 0, "in the decided transaction")
	for name, want := range map[string]int{"open": 0, "decided": 1} {
		if offsets, err := e.client.FetchOffsets(e.ctx, name); err != nil || len(offsets) != want {
			t.Errorf("the group of the %s transaction has the offsets %+v, %v", name, offsets, err)
		}
	}
	e.produceTo("open", 0, "readable again")
	e.wantValues("open", 0, "readable again")

	testkit.Must(t, e.Join(e.ctx, 4, 5))
	e.setReplicas(3)
	e.wantBrokers(survivor, 4, 5)
	e.awaitHealth()
	e.wantIntact(survivor)
	e.writeAll()
	e.wantAll()
}

func TestSingleBrokerWithDamagedVotesIsRecoveredWhole(t *testing.T) {
	e := newEstate(t, cluster.Config{Brokers: 1}, smallSegments)
	e.appendSequenced(7, 0)
	e.fillSegments(3)
	e.trim(30)
	e.writeAll()
	e.Kill(1)
	e.flipHeader(1, cluster.VotesDB)
	testkit.Must(t, e.Restart(e.ctx, 1))
	eventually(t, "the broker to name the way out", func() error {
		if tails := e.LogTails(); !strings.Contains(tails, "`broker recover`") {
			return errors.New(tails)
		}
		return nil
	})
	testkit.Must(t, e.Stop(e.ctx, 1))
	e.offline(1, "recover", "--accept-data-loss").wantExit(t, 0)
	e.restart(1)
	e.reconnect()
	e.wantAll()
	e.wantRecognised(7, 0, 0)
	e.writeAll()
	e.wantAll()
	e.wantIntact(1)
}
