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
	files, err := filepath.Glob(filepath.Join(n.dir, "log", "*"))
	testkit.Must(t, err)
	for _, file := range files {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte("fragile")) {
			testkit.Must(t, os.WriteFile(file, bytes.Replace(data, []byte("fragile"), []byte("broken!"), 1), 0o600))
		}
	}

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
