package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/replication/peer"
)

// ErrDuplicate ends a node whose data directory is a copy of one that another running node uses.
var ErrDuplicate = peer.ErrDuplicate

// watchFence ends the node if a peer refuses its directory.
func (n *Node) watchFence(ctx context.Context, m *member) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-m.network.Fenced():
		err := m.network.Err()
		if errors.Is(err, peer.ErrRolledBack) {
			identity := *n.identity.Load()
			identity.Disk = datadir.NewID()
			err = errors.Join(fmt.Errorf("%w; start the broker again, and it rejoins as a new member", err), n.dir.SetIdentity(identity))
		}
		return err
	}
}

func (n *Node) keepConflict(ctx context.Context, group, name string) (string, error) {
	source := filepath.Join(n.dir.Logs(), group)
	if group == metadata.GroupID {
		source = n.dir.Metadata()
	}
	return n.dir.KeepConflict(ctx, source, name, n.options.ReserveBytes)
}
