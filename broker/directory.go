package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/logthrottle"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
)

const diskCheckInterval = 250 * time.Millisecond

func (n *Node) openDirectory() (err error) {
	o := n.options
	if n.dir, err = datadir.Open(o.FS, o.Dir); err != nil {
		return err
	}
	if err := n.checkStaysSecured(); err != nil {
		return err
	}
	identity, err := n.dir.Identity()
	if err != nil {
		return err
	}
	// A start that failed before it found a cluster has not tied the directory to its id.
	isNew := identity.Format == 0 || (identity.Cluster == "" && o.ID != 0 && o.ID != int(identity.Node))
	switch {
	case identity.Recovering:
		return fmt.Errorf("`broker recover` was interrupted in data directory %q: run it again", o.Dir)
	case isNew && o.ID == 0 && (o.Join != "" || len(o.Peers) > 1):
		return errors.New("a new member of a cluster needs an id: give --id")
	case isNew:
		identity.Node = int32(cmp.Or(o.ID, 1))
	case o.ID != 0 && o.ID != int(identity.Node):
		return fmt.Errorf("data directory %q belongs to broker %d, not broker %d: correct --id or --dir", o.Dir, identity.Node, o.ID)
	}
	if _, listed := o.Peers[int(identity.Node)]; len(o.Peers) > 0 && !listed {
		return fmt.Errorf("--peers does not list this broker, %d: add it there, or use --join", identity.Node)
	}
	n.logger = logthrottle.New(o.Logger).With("node", identity.Node)
	if err := n.openVotes(&identity, isNew); err != nil {
		return err
	}
	n.identity.Store(&identity)
	return vfs.MkdirDurable(o.FS, n.dir.Logs())
}

// checkStaysSecured keeps forgotten flags from opening a secured cluster's data to every user of the machine.
func (n *Node) checkStaysSecured() error {
	if n.options.secured() || n.options.Insecure {
		return nil
	}
	secured, err := n.dir.Secured()
	if secured {
		return fmt.Errorf("data directory %q has run with TLS, and without it no login or ACL is checked: "+
			"give --tls-cert, --tls-key and --tls-ca, or --insecure to let anyone who can connect do anything", n.options.Dir)
	}
	return err
}

// openVotes gives the node a new disk id if it has no votes that it can trust.
func (n *Node) openVotes(identity *datadir.Identity, isNew bool) (err error) {
	if isNew {
		// The votes come first: a start that ended between the two would leave an identity whose votes seem lost.
		if n.votes, err = votes.Create(n.options.FS, n.dir.Votes()); err != nil {
			return err
		}
		identity.Disk = datadir.NewID()
		return n.dir.SetIdentity(*identity)
	}
	if n.votes, err = votes.Open(n.options.FS, n.dir.Votes()); !errors.Is(err, boltfile.ErrDamaged) {
		return err
	}
	n.logger.Error("the votes are damaged, so this broker rejoins its groups as a new member; "+
		"a group that has no majority without it needs `broker recover`", "error", err)
	// Here the id comes first, so that the old one is never paired with empty votes.
	identity.Disk = datadir.NewID()
	if err := n.dir.SetIdentity(*identity); err != nil {
		return err
	}
	n.votes, err = votes.Create(n.options.FS, n.dir.Votes())
	return err
}

// watchDisk tells the groups how much room there is.
func (n *Node) watchDisk(ctx context.Context, host *replication.Host) {
	for was := replication.Ample; ; {
		if free, err := n.options.FS.FreeBytes(n.dir.Path()); err == nil {
			space := replication.Ample
			if free < n.options.ReserveBytes/4 {
				space = replication.Exhausted
			} else if free < n.options.ReserveBytes {
				space = replication.Low
			}
			if was == replication.Ample && space != was {
				n.logger.Warn("the disk is nearly full: this broker leads no writes until there is room", "free_bytes", free)
			} else if space == replication.Ample && space != was {
				n.logger.Info("the disk has room again", "free_bytes", free)
			}
			host.SetSpace(space)
			was = space
		}
		if !wait.Sleep(ctx, diskCheckInterval) {
			return
		}
	}
}

// spareBytes counts a disk that cannot be measured as having none.
func (n *Node) spareBytes() int64 {
	free, err := n.options.FS.FreeBytes(n.dir.Path())
	if err != nil {
		return 0
	}
	return free - n.options.ReserveBytes
}
