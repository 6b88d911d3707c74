package replication

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// holdHardState makes saves of the term and the vote wait for release.
func (n *node) holdHardState() (release func()) {
	n.group.hard.syncing.Lock()
	release = sync.OnceFunc(n.group.hard.syncing.Unlock)
	n.cluster.t.Cleanup(release)
	return release
}

func TestAReplicaDoesNotCampaignWhileItSyncsAVoteForAnother(t *testing.T) {
	// With two voters the successor needs the held vote, so no LeaderInfo of its own keeps the old leader quiet.
	c := newCluster(t, 2, 0).start()
	voter, successor := c.nodes[0].group, c.nodes[1].group
	eventually(t, "the preferred replica leads", func() bool { return voter.Leading() != nil })
	l, _, _ := c.settle()

	release := c.nodes[0].holdHardState()
	testkit.Must(t, successor.campaign(l.Term()))
	eventually(t, "the vote is cast", func() bool { return voter.hard.get().vote.Term > l.Term() })
	// The sync takes so long that no earlier contact counts.
	voter.mu.Lock()
	voter.contactAt = time.Now().Add(-contactGrace)
	voter.mu.Unlock()

	// This is what the supervisor would start. It returns only if it sees no need for an election.
	var declined atomic.Bool
	voter.spawn(func() {
		voter.elect()
		declined.Store(true)
	})
	campaigned := func() bool { return voter.hard.term() > l.Term()+1 }
	eventually(t, "the voter has decided", func() bool { return declined.Load() || campaigned() })
	if campaigned() {
		t.Fatalf("term %d was given up before its vote was synced: the hard state is %+v", l.Term()+1, voter.hard.get())
	}

	release()
	eventually(t, "the successor leads", func() bool { return successor.Leading() != nil })
	c.nodes[1].stop()
	eventually(t, "the voter sees that it has no leader", func() bool { return !voter.seesLeader(voter.running()) })
}
