package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/boltlog"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/datadir"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/partition"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/replication"
	"github.com/millpond-log/millpond/internal/segment"
	"github.com/millpond-log/millpond/internal/vfs"
	"github.com/millpond-log/millpond/internal/votes"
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
	self    replication.Member
	commits map[int64]*statepb.Decision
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
	log, _, err := replay(boltlog.Storage(dir.Metadata()), machine)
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
		dir: dir, self: metadata.Member(survivor), pool: segment.NewPool(segment.PoolConfig{FS: vfs.OS, MaxOpenFiles: 64}),
		Salvage: Salvage{Node: identity.Node, ClusterID: identity.Cluster},
	}
	if err := r.rewrite(view, log, survivor); err != nil {
		return Salvage{}, err
	}
	identity.Recovering = false
	return r.Salvage, dir.SetIdentity(identity)
}

func replay(storage replication.Storage, machine replication.Machine) (replication.Log, *segment.Loss, error) {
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
	machines := map[int32]*coordinator.Machine{}
	for i := range int32(r.Coordinators) {
		machine := coordinator.NewMachine()
		loss, err := r.withLog(view.Coordinators().GroupID(i), machine, func(replication.Log) error {
			machines[i] = machine
			maps.Copy(r.commits, machine.Commits())
			return nil
		})
		if err != nil {
			return err
		}
		if loss != "" && machines[i] == nil {
			r.LostCoordinators++
		}
	}
	for _, topic := range view.Topics() {
		for i := range topic.GetPartitions() {
			if err := r.seizePartition(topic, int32(i)); err != nil {
				return fmt.Errorf("partition %d of %q: %w", i, topic.GetName(), err)
			}
		}
	}
	for i := range machines {
		if err := r.refoundCoordinator(view.Coordinators().GroupID(i), i); err != nil {
			return fmt.Errorf("coordinator %d: %w", i, err)
		}
	}
	state, err := view.Salvaged(survivor, metadataLog.Last().Index+1)
	if err != nil {
		return err
	}
	if err := replication.Refound(metadataLog, r.self, state); err != nil {
		return err
	}
	store, err := votes.Create(r.dir.Votes())
	if err != nil {
		return err
	}
	return store.Close()
}

// withLog replays a group's log into a machine and calls use. If there is no
// usable log it does not, and the group will start empty.
func (r *recovery) withLog(group string, machine replication.Machine, use func(replication.Log) error) (loss string, err error) {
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

func (r *recovery) seizePartition(topic *metadata.Topic, number int32) (err error) {
	kept := Kept{Topic: topic.GetName(), Partition: number, Replicas: len(topic.GetPartitions()[number].GetReplicas())}
	p, behind := partition.New(partition.NewCache(0)), false
	kept.Loss, err = r.withLog(topic.GroupID(number), p, func(log replication.Log) error {
		// An open transaction would block readers for ever, since its id is forgotten.
		var markers []segment.Entry
		open := p.OpenTransactions()
		for _, id := range slices.Sorted(maps.Keys(open)) {
			decision := r.commits[id]
			commit := decision != nil && open[id] == partition.Transaction{Epoch: decision.GetTransaction().GetEpoch(), AfterSerial: decision.GetAfterSerial()}
			if commit {
				kept.Committed++
			} else {
				kept.Aborted++
			}
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Marker{
				Marker: &statepb.Marker{ProducerId: id, NextEpoch: math.MaxInt16, Commit: commit, Serial: math.MaxUint64},
			}})
			if err != nil {
				return err
			}
			markers = append(markers, segment.Entry{Head: head, Body: batch.Marker(id, math.MaxInt16, commit, 0)})
		}
		kept.Start, kept.End = p.Offsets().Start, p.Offsets().End+int64(len(markers))
		if p.HoldsIndex() > 0 {
			// They may be from metadata that is lost, and could then never be released. The leader sets them again.
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Holds{Holds: &statepb.Holds{}}})
			if err != nil {
				return err
			}
			markers = append(markers, segment.Entry{Head: head})
		}
		atBase := partition.New(partition.NewCache(0))
		if err := replication.RestoreBase(log, atBase); err != nil {
			return err
		}
		if from := p.HeldFrom(log.BasePosition().Index, atBase.Offsets().End); from > kept.Start {
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: from}}})
			if err != nil {
				return err
			}
			markers, kept.Start, behind = append(markers, segment.Entry{Head: head}), from, true
		}
		return replication.Seize(log, r.self, markers)
	})
	if p.HoldsIndex() > topic.GetHoldsIndex() {
		kept.Loss = strings.TrimPrefix(kept.Loss+"; the latest change to the topic's holds is lost: check them before retention runs", "; ")
	}
	if behind {
		kept.Loss = strings.TrimPrefix(kept.Loss+"; the replica was still catching up, and lacks what came before START", "; ")
	}
	// The replay began at the last checkpoint, and no peer is left to repair what is older.
	if report, _ := segment.Inspect(vfs.OS, filepath.Join(r.dir.Logs(), topic.GroupID(number))); len(report.Damaged) > 0 {
		kept.Loss = strings.TrimPrefix(kept.Loss+"; some records are damaged, and reading them fails", "; ")
	}
	r.Partitions = append(r.Partitions, kept)
	return err
}

func (r *recovery) refoundCoordinator(group string, number int32) error {
	machine := coordinator.NewMachine()
	_, err := r.withLog(group, machine, func(log replication.Log) error {
		// Staged offsets belong to a decision only while that still owes this coordinator its marker.
		// Those of a Kafka producer say whose they are.
		machine.Salvage(func(producerID int64, afterSerial uint64) bool {
			decision := r.commits[producerID]
			return decision.GetAfterSerial() == afterSerial && (decision.GetKeepsEpoch() || slices.ContainsFunc(decision.GetUnmarked(), func(p *statepb.PartitionRef) bool {
				return p.GetTopicId() == metadata.CoordinatorsID && p.GetPartition() == number
			}))
		})
		r.Groups += len(machine.Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}}).GetGroups())
		state, _, err := machine.Checkpoint()
		if err != nil {
			return err
		}
		return replication.Refound(log, r.self, state)
	})
	return err
}
