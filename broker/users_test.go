package broker

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const password = "a long enough password"

// unreadable is storage on a disk that has failed.
type unreadable struct{ replication.Storage }

func (unreadable) Open() (replication.Log, segment.Recovery, error) {
	return nil, segment.Recovery{}, errors.New("input/output error")
}

func leadsMetadata(n *Node) bool {
	return n.member.Load().host.Group(metadata.GroupID).Leading() != nil
}

func seesMetadataLeader(n *Node) bool {
	_, led := n.member.Load().host.LeaderOf(metadata.GroupID)
	return led
}

func TestABrokerThatMayBeBehindCallsNoLoginWrong(t *testing.T) {
	t.Parallel()
	ctx, certs := testkit.Context(t), certstest.New(t)
	peers := map[int]string{1: testkit.ReserveAddr(t), 2: testkit.ReserveAddr(t), 3: testkit.ReserveAddr(t)}
	founder := func(id int) *Node {
		return launch(t, Config{ID: id, Peers: peers, TLSCA: certs.CA, TLSCert: certs.BrokerCert, TLSKey: certs.BrokerKey})
	}
	nodes := []*Node{founder(1)}
	if (users{nodes[0]}).Current() {
		t.Error("a broker that is in no cluster is current")
	}
	nodes = append(nodes, founder(2), founder(3))
	for _, n := range nodes {
		testkit.Must(t, n.Ready(ctx))
	}
	admin := connect(t, client.Config{TLS: certs.Admin()}, nodes[0])
	testkit.Must(t, admin.CreateUser(ctx, "ann", password))
	// A node that has opened this topic has acted on the last change, and leaves its metadata replica alone.
	last, err := admin.CreateTopic(ctx, client.TopicSpec{Name: "last", ReplicationFactor: 3})
	testkit.Must(t, err)

	guess := func(n *Node) error {
		return n.chain.Guard.Password(ctx, &access.Request{Address: n.listener.Addr()}, "ann", "not the right password")
	}
	for _, n := range nodes {
		testkit.Until(ctx, t, "a broker that is up to date calls a guess wrong", func() bool {
			return n.member.Load().host.Group(metadata.PartitionGroup(last.ID, 0)) != nil && errcode.CodeOf(guess(n)) == errcode.Unauthenticated
		})
	}
	wantDoubt := func(n *Node, state string) {
		t.Helper()
		if err := guess(n); errcode.CodeOf(err) != errcode.Unavailable || !strings.Contains(err.Error(), "cannot confirm its users") {
			t.Errorf("%s, a guess got %v (%v), want a refusal that a client retries", state, err, errcode.CodeOf(err))
		}
		if err := n.chain.Guard.Password(ctx, &access.Request{Address: n.listener.Addr()}, "ann", password); err != nil {
			t.Errorf("%s, the right password got %v", state, err)
		}
	}

	i := slices.IndexFunc(nodes, func(n *Node) bool { return !leadsMetadata(n) })
	broken, others := nodes[i], slices.Delete(slices.Clone(nodes), i, i+1)
	host := broken.member.Load().host
	host.Stop(metadata.GroupID)
	wantDoubt(broken, "with no replica of the metadata")
	_, err = host.Open(replication.Spec{ID: metadata.GroupID, Storage: unreadable{}, Machine: metadata.NewMachine()}, statemachine.Placement{})
	testkit.Must(t, err)
	wantDoubt(broken, "with a replica that cannot be opened")

	if leadsMetadata(others[0]) {
		slices.Reverse(others)
	}
	// Without the handover that Close would try first, and that could not succeed.
	others[1].cancel(errClosed)
	others[1].peers.Stop()
	testkit.Until(ctx, t, "the metadata has no leader", func() bool { return !seesMetadataLeader(others[0]) })
	wantDoubt(others[0], "with no leader")
}
