package replication

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestALeaderThatSendsNoTermsCannotCutCommittedEntriesUnkept(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0)
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if request := e.GetAppend(); request != nil {
				request.TermStarts = nil // as from 0.1.0
			}
			return e.handle()
		})
		_, a, others := c.start().settle()
		b, behind := others[0], others[1]
		behind.stop()
		l, _, _ := c.settle()
		fill(t, l, "lost", 3)
		a.stop()
		b.stop()
		// Nothing shows that b ever had the entries.
		testkit.Must(t, os.RemoveAll(filepath.Join(b.dir, "log")), os.CopyFS(filepath.Join(b.dir, "log"), os.DirFS(filepath.Join(behind.dir, "log"))))
		b.start(func(b *boot) { testkit.Must(t, b.host.ledger.Forget(groupID)) })
		behind.start()
		l, _, _ = c.leaderAfter(l.Term())
		later := fill(t, l, "later", 5)

		var kept atomic.Int32
		a.start(func(b *boot) {
			b.host.keep = func(context.Context, string, string) (string, error) {
				kept.Add(1)
				return "", nil
			}
		})
		eventually(t, "a copy is kept", func() bool { return kept.Load() > 0 })
		c.settle()
		a.expectJournal(later...)
	})
}
