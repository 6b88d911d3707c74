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
	"github.com/millpond-log/millpond/internal/storage/journal"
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
	dir      *datadir.Dir
	progress progress
	pool     *segment.Pool
	self     statemachine.Member
	commits  map[int64]*statepb.Decision
	// oldVotes is nil if they cannot be read.
	oldVotes *votes.Store
	// ends has the end offset of each partition, by topic id.
	ends map[string][]int64
	Salvage
}

// Recover turns one node's directory into a new cluster of one, with all that
// the node had, committed or not. The new cluster id shuts out the old members.
// If it is interrupted, the node refuses to start until it has been run again.
func Recover(path string) (Salvage, error) { return recoverOn(vfs.OS, path) }

func recoverOn(disk vfs.FS, path string) (_ Salvage, err error) {
	dir, err := open(disk, path)
	if err != nil {
		return Salvage{}, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	identity, err := dir.Identity()
	if err != nil {
		return Salvage{}, err
	}
	machine := metadata.NewMachine()
	log, _, err := replay(boltlog.NewStorage(disk, dir.Metadata()), machine)
	if err != nil {
		return Salvage{}, fmt.Errorf("the metadata cannot be read, so recover from another node: %w", err)
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	view := machine.View()
	if view.Index() == 0 {
		return Salvage{}, errors.New("this node never received the metadata, so recover from another node")
	}

	progress := progressOf(dir)
	if !identity.Recovering {
		if err := progress.forgetCommits(); err != nil {
			return Salvage{}, err
		}
	}
	survivor := &statepb.Broker{Id: identity.Node, Disk: datadir.NewID(), Address: view.Broker(identity.Node).GetAddress(), FeatureLevel: metadata.FeatureLevel}
	identity.Cluster, identity.Disk, identity.Recovering = datadir.NewID(), survivor.GetDisk(), true
	identity.Founders = []datadir.Founder{{Node: identity.Node, Disk: identity.Disk, Address: survivor.GetAddress()}}
	if err := dir.SetIdentity(identity); err != nil {
		return Salvage{}, err
	}
	r := &recovery{
		dir: dir, progress: progress, ends: map[string][]int64{}, self: metadata.Member(survivor), pool: segment.NewPool(segment.PoolConfig{FS: disk, MaxOpenFiles: 64}),
		Salvage: Salvage{Node: identity.Node, ClusterID: identity.Cluster},
	}
	r.oldVotes, _ = votes.Read(disk, dir.Votes()) // They only add to the report.
	shared, err := r.pool.OpenJournal(dir.Logs(), journal.Config{Dir: dir.Journal(), Required: identity.NeedsJournal})
	if err != nil {
		return Salvage{}, err
	}
	if err := errors.Join(r.rewrite(view, log, survivor), shared.Close()); err != nil {
		return Salvage{}, err
	}
	identity.Recovering = false
	if err := dir.SetIdentity(identity); err != nil {
		return Salvage{}, err
	}
	_ = progress.clear() // If it stays, a later recovery repeats these losses.
	return r.Salvage, nil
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

// rewrite changes the coordinators after the partitions, whose ends bound their offsets.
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
	// Rewriting one coordinator drops its decisions, on which the offsets in the next depend.
	if err := r.progress.mergeCommits(r.commits); err != nil {
		return err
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
	store, err := votes.Create(r.dir.FS(), r.dir.Votes())
	if err != nil {
		return err
	}
	return store.Close()
}

// withLog replays a group's log into a machine and calls use. If there is no
// usable log it does not, and the group will start empty.
func (r *recovery) withLog(group string, machine statemachine.Machine, use func(replication.Log) error) (usable bool, err error) {
	storage := replication.NewSegmentStorage(r.pool, filepath.Join(r.dir.Logs(), group))
	log, tail, err := replay(storage, machine)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, segment.ErrUnrepairable):
		return false, r.moveAside(group)
	case err != nil:
		return false, err
	case log.Last().Index == 0:
		if err := errors.Join(log.Close(), r.progress.recordLoss(group, "this node's replica was still empty")); err != nil {
			return false, err
		}
		return false, storage.Remove()
	case tail != nil && tail.Presumed:
		err = r.progress.recordLoss(group, "its last records may have been lost with the journal")
	case tail != nil:
		err = r.progress.recordLoss(group, "a damaged or torn tail was cut off")
	default:
		err = r.recordEarlierLoss(group, log.Last())
	}
	if err == nil {
		err = use(log)
	}
	return true, errors.Join(err, log.Close())
}

// recordEarlierLoss covers a loss that only the votes show, because the log was cut short or a start has removed the evidence.
func (r *recovery) recordEarlierLoss(group string, last segment.Position) error {
	// An interrupted run may have described it already.
	if known, err := r.progress.loss(group); err != nil || known != "" || r.oldVotes == nil {
		return err
	}
	hardState, err := r.oldVotes.Get(group)
	if err != nil {
		return err
	}
	for _, held := range []*statepb.Position{hardState.GetLostTail().GetPosition(), r.oldVotes.Applied(group)} {
		if last.Less(segment.Position{Term: held.GetTerm(), Index: held.GetIndex()}) {
			return r.progress.recordLoss(group, "the end of the log was lost, and no peer had supplied it")
		}
	}
	return nil
}

// moveAside keeps an unreadable replica, and any that an earlier recovery moved.
func (r *recovery) moveAside(group string) error {
	first := filepath.Join(r.dir.Path(), "damaged-"+group)
	aside := first
	for n := 2; ; n++ {
		taken, err := r.dir.FS().Exists(aside)
		if err != nil {
			return err
		}
		if !taken {
			break
		}
		aside = fmt.Sprintf("%s.%d", first, n)
	}
	if err := r.progress.recordLoss(group, fmt.Sprintf("the replica is unreadable, and was moved to %q", aside)); err != nil {
		return err
	}
	// A vfs.FS renames only files.
	if err := os.Rename(filepath.Join(r.dir.Logs(), group), aside); err != nil {
		return err
	}
	return errors.Join(r.dir.FS().SyncDir(r.dir.Path()), r.dir.FS().SyncDir(r.dir.Logs()))
}
