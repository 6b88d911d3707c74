package replication

import (
	"bytes"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func breakFragile(t *testing.T, n *node) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(n.dir, "log", "*"))
	testkit.Must(t, err)
	for _, file := range files {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte("fragile")) {
			testkit.Must(t, os.WriteFile(file, bytes.Replace(data, []byte("fragile"), []byte("broken!"), 1), 0o600))
		}
	}
}

func TestDamageIsKnownUntilARetryRepairsIt(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, n, _ := c.settle()
	testkit.Must(t, propose(l, "fragile", 0).wait(t))
	n.expectJournal(append([]string{"fragile"}, fill(t, l, "a", 30)...)...)
	var withheld atomic.Bool
	withheld.Store(true)
	c.intercept(func(e exchange) (*peerpb.Reply, error) {
		if e.GetReadEntries() != nil && withheld.Load() {
			return nil, errcode.New(errcode.Unavailable, "withheld")
		}
		return e.handle()
	})
	breakFragile(t, n)

	in := n.group.running()
	_ = in.replica.scrub(in.ctx, func(int) bool { return true }) // it cannot rebuild a checkpoint past the damage
	in.replica.retryRepairs(t.Context())
	if n.group.Damage() == nil {
		t.Fatal("damage that no peer repaired is forgotten")
	}
	withheld.Store(false)
	in.replica.retryRepairs(t.Context())
	testkit.Must(t, n.group.Damage())
	n.entries()
}

func TestAReplicaIsReplacedWhenItsPeersHaveDroppedWhatItCannotRead(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, n, others := c.settle()
	testkit.Must(t, propose(l, "fragile", 0).wait(t))
	heads := append([]string{"fragile"}, fill(t, l, "a", 100)...)
	c.settle()
	for _, other := range others {
		other.expectJournal(heads...)
		other.journal.keepFrom.Store(other.log().Last().Index)
		other.group.life.Lock()
		err := other.group.replica.checkpointAndTrim(t.Context(), true)
		other.group.life.Unlock()
		testkit.Must(t, err)
	}
	breakFragile(t, n)
	damaged := n.group.running()
	_ = damaged.replica.scrub(damaged.ctx, func(int) bool { return true }) // it cannot rebuild a checkpoint past the damage
	if n.group.Damage() == nil {
		t.Fatal("the scrub found no damage")
	}
	eventually(t, "the replica starts at its leader's base", func() bool {
		n.group.retryRepairs()
		in := n.group.running()
		return in != nil && in != damaged && in.log.BasePosition().Index > 10
	})
	testkit.Must(t, n.group.Damage())
}
