package broker

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/replication/peer"
)

// ErrDuplicate ends a node whose data directory is a copy of one that another running node uses.
var ErrDuplicate = peer.ErrDuplicate

// watchFence returns when ctx ends, or a peer refuses the directory.
func (n *Node) watchFence(ctx context.Context, m *member) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-m.network.Fenced():
		return m.network.Err()
	}
}

// renewDisk closes a member whose directory was rolled back, and gives the directory a new disk id. The old
// member has forgotten votes and must never speak again. Its logs and terms do a new member no harm, and save it copying.
func (n *Node) renewDisk(m *member, cause error) error {
	identity := *n.identity.Load()
	identity.Disk = datadir.NewID()
	// First, since the peer that knows may be gone after a crash.
	if err := n.dir.SetIdentity(identity); err != nil {
		return fmt.Errorf("%w, and it cannot take a new disk id: %w", cause, err)
	}
	n.logger.Error("this broker rejoins its groups as a new member, and does not vote until it has caught up; "+
		"a group that has no majority without it needs `broker recover`", "error", cause)
	n.setWaiting(cause.Error())
	n.retire(m)
	n.identity.Store(&identity)
	return nil
}

func (n *Node) keepConflict(ctx context.Context, group, name string) (string, error) {
	source := filepath.Join(n.dir.Logs(), group)
	if group == metadata.GroupID {
		source = n.dir.Metadata()
	}
	return n.dir.KeepConflict(ctx, source, name, n.options.ReserveBytes)
}
