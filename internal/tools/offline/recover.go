package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Salvage is what Recover kept.
type Salvage struct {
	Node       int32
	ClusterID  string
	Partitions []Kept
	// Groups counts the consumer groups that have offsets. LostCoordinators is how
	// many of Coordinators had no usable replica here; their groups' offsets are gone.
	Groups                         int
	Coordinators, LostCoordinators int
	// RewoundGroups had read records that are lost, and were moved back to the end of what is kept.
	RewoundGroups int
}

// Kept is what remains of one partition.
type Kept struct {
	Topic     string
	Partition int32
	// Replicas is how many the partition had. It now has one.
	Replicas   int
	Start, End int64
	// Committed and Aborted count the transactions that were open here.
	Committed, Aborted int
	// Loss says what is known to be missing, beyond writes that never reached this node.
	Loss string
}

type recovery struct {
	dir     *datadir.Dir
	pool    *segment.Pool
	self    statemachine.Member
	commits map[int64]*statepb.Decision
	// ends has the end offset of each partition, by topic id.
	ends map[string][]int64
	Salvage
}

// Recover turns one node's directory into a new cluster of one, with all that
// the node had, committed or not. The new cluster id shuts out the old members.
// If it is interrupted, the node refuses to start until it has been run again.
func Recover(path string) (_ Salvage, err error) {
	dir, err := open(path)
	if err != nil {
		return Salvage{}, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	identity, err := dir.Identity()
	if err != nil {
		return Salvage{}, err
	}
	machine := metadata.NewMachine()
	log, _, err := replay(boltlog.NewStorage(vfs.OS, dir.Metadata()), machine)
	if err != nil {
		return Salvage{}, fmt.Errorf("the metadata cannot be read, so recover from another node: %w", err)
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	view := machine.View()
	if view.Index() == 0 {
		return Salvage{}, errors.New("this node never received the metadata, so recover from another node")
	}

	survivor := &statepb.Broker{Id: identity.Node, Disk: datadir.NewID(), Address: view.Broker(identity.Node).GetAddress(), FeatureLevel: metadata.FeatureLevel}
	identity.Cluster, identity.Disk, identity.Recovering = datadir.NewID(), survivor.GetDisk(), true
	identity.Founders = []datadir.Founder{{Node: identity.Node, Disk: identity.Disk, Address: survivor.GetAddress()}}
	if err := dir.SetIdentity(identity); err != nil {
		return Salvage{}, err
	}
	r := &recovery{
		dir: dir, ends: map[string][]int64{}, self: metadata.Member(survivor), pool: segment.NewPool(segment.PoolConfig{FS: vfs.OS, MaxOpenFiles: 64}),
		Salvage: Salvage{Node: identity.Node, ClusterID: identity.Cluster},
	}
	if err := r.rewrite(view, log, survivor); err != nil {
		return Salvage{}, err
	}
	identity.Recovering = false
	return r.Salvage, dir.SetIdentity(identity)
}

func replay(storage replication.Storage, machine statemachine.Machine) (replication.Log, *segment.Loss, error) {
	log, recovered, err := storage.Open()
	if err != nil {
		return nil, nil, err
	}
	if err := replication.Replay(log, recovered.Checkpoint, machine); err != nil {
		return nil, nil, errors.Join(err, log.Close())
	}
	return log, recovered.Loss, nil
}

// rewrite changes the coordinators after the partitions, so that a second run still finds their decisions.
func (r *recovery) rewrite(view *metadata.View, metadataLog replication.Log, survivor *statepb.Broker) (err error) {
	r.commits, r.Coordinators = map[int64]*statepb.Decision{}, len(view.Coordinators().GetPartitions())
	var usable []int32
	for i := range int32(r.Coordinators) {
		machine := coordstate.NewMachine()
		_, err := r.withLog(view.Coordinators().GroupID(i), machine, func(replication.Log) error {
			usable = append(usable, i)
			maps.Copy(r.commits, machine.Commits())
			return nil
		})
		if err != nil {
			return err
		}
	}
	r.LostCoordinators = r.Coordinators - len(usable)
	for _, topic := range view.Topics() {
		for i := range topic.GetPartitions() {
			if err := r.recoverPartition(topic, int32(i)); err != nil {
				return fmt.Errorf("partition %d of %q: %w", i, topic.GetName(), err)
			}
		}
	}
	for _, i := range usable {
		if err := r.recoverCoordinator(view.Coordinators().GroupID(i), i); err != nil {
			return fmt.Errorf("coordinator %d: %w", i, err)
		}
	}
	state, err := view.Salvaged(survivor, metadataLog.Last().Index+1)
	if err != nil {
		return err
	}
	if err := replication.ForceNewGroup(metadataLog, r.self, state); err != nil {
		return err
	}
	store, err := votes.Create(vfs.OS, r.dir.Votes())
	if err != nil {
		return err
	}
	return store.Close()
}

// withLog replays a group's log into a machine and calls use. If there is no
// usable log it does not, and the group will start empty.
func (r *recovery) withLog(group string, machine statemachine.Machine, use func(replication.Log) error) (loss string, err error) {
	path := filepath.Join(r.dir.Logs(), group)
	storage := replication.NewSegmentStorage(r.pool, path)
	log, tail, err := replay(storage, machine)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "this node had no replica", nil
	case errors.Is(err, segment.ErrUnrepairable):
		aside := filepath.Join(r.dir.Path(), "damaged-"+group)
		return fmt.Sprintf("the replica is unreadable, and was moved to %q", aside), errors.Join(os.Rename(path, aside), vfs.OS.SyncDir(r.dir.Logs()))
	case err != nil:
		return "", err
	case log.Last().Index == 0:
		return "this node's replica was still empty", errors.Join(log.Close(), storage.Remove())
	case tail != nil:
		loss = "a damaged or torn tail was cut off"
	}
	return loss, errors.Join(use(log), log.Close())
}
