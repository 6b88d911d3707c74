package broker

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

// openJournal redoes what a crash left in the journal. It precedes the opening of any replica.
func (n *Node) openJournal(pool *segment.Pool) (*journal.Journal, error) {
	return pool.OpenJournal(n.dir.Logs(), journal.Config{
		Dir: n.dir.Journal(), Required: n.identity.Load().NeedsJournal(),
		MaxFileBytes: n.options.JournalFileBytes, SpareBytes: n.spareBytes,
		OnError: func(err error) { n.logger.Warn("the journal has a fault", "error", err) },
	})
}

// runJournal makes and recycles the journal's files. It waits until every broker could open this
// directory with them, so that one can go back to its old release for as long as an upgrade lasts.
func (n *Node) runJournal(ctx context.Context, m *member) {
	for !n.identity.Load().NeedsJournal() {
		changed := m.replica.Changed()
		if m.metadata.View().FeatureLevel() >= metadata.LevelJournal {
			break
		}
		if !wait.For(ctx, changed, time.Hour) {
			return
		}
	}
	m.journal.Run(ctx, n.requireJournal)
}

// requireJournal runs among the tasks of serveAs, none of which otherwise writes the identity.
func (n *Node) requireJournal() error {
	identity := *n.identity.Load()
	identity.Format = datadir.JournalFormat
	if err := n.dir.SetIdentity(identity); err != nil {
		return err
	}
	n.identity.Store(&identity)
	return nil
}
