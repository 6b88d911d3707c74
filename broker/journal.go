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

const formatRetry = 10 * time.Second

// openJournal redoes what a crash left in the journal. It precedes the opening of any replica.
func (n *Node) openJournal(pool *segment.Pool) (*journal.Journal, error) {
	return pool.OpenJournal(n.dir.Logs(), journal.Config{
		Dir: n.dir.Journal(), Required: n.identity.Load().NeedsJournal,
		MaxFileBytes: n.options.JournalFileBytes, SpareBytes: n.spareBytes,
		OnError: func(err error) { n.logger.Warn("the journal has a fault", "error", err) },
	})
}

// runJournal makes and recycles the journal's files, which only the new format has.
func (n *Node) runJournal(ctx context.Context, m *member) {
	if n.raiseFormat(ctx, m) {
		m.journal.Run(ctx, func() error { return n.amendIdentity(func(i *datadir.Identity) { i.NeedsJournal = true }) })
	}
}

// raiseFormat waits until every broker reads the new format, so that one can go back to its old release for as long
// as an upgrade lasts. From then on that release must refuse the directory: it would ignore a pause, and delete records.
func (n *Node) raiseFormat(ctx context.Context, m *member) (raised bool) {
	for n.identity.Load().Format < datadir.Format {
		changed, pause := m.replica.Changed(), time.Hour
		if m.metadata.View().FeatureLevel() >= metadata.LevelFormat {
			err := n.amendIdentity(func(i *datadir.Identity) { i.Format = datadir.Format })
			if err == nil {
				break
			}
			n.logger.Warn("cannot raise the format of the data directory", "error", err)
			changed, pause = nil, formatRetry
		}
		if !wait.For(ctx, changed, pause) {
			return false
		}
	}
	return true
}

// amendIdentity runs among the tasks of serveAs, none of which otherwise writes the identity.
func (n *Node) amendIdentity(amend func(*datadir.Identity)) error {
	identity := *n.identity.Load()
	amend(&identity)
	if err := n.dir.SetIdentity(identity); err != nil {
		return err
	}
	n.identity.Store(&identity)
	return nil
}
