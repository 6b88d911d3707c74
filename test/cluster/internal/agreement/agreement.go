// Package agreement compares the replicas on the disks of a stopped cluster.
package agreement

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// storedReplica is a stopped broker's log of one Raft group.
type storedReplica struct {
	replication.Log
	broker     int
	checkpoint segment.Checkpoint
}

// prefix is a log that ends early.
type prefix struct {
	replication.Log
	last segment.Position
}

func (p prefix) Last() segment.Position { return p.last }

func newMachine(group string) (kind string, machine statemachine.Machine) {
	switch {
	case group == metadata.GroupID:
		return "metadata", metadata.NewMachine()
	case strings.HasPrefix(group, metadata.CoordinatorsID):
		return "coordinator", coordstate.NewMachine()
	}
	return "partition", partition.New(partition.NewCache(0))
}

// A Cluster has brokers whose files can be read.
type Cluster interface {
	Disk(id int) vfs.FS
	Dir(id int) string
}

// Check requires the stopped brokers' state machines to agree wherever their logs do. Opening a
// log may change it, so it reads copies. What is damaged is passed over, but some of each kind must be compared.
func Check(c Cluster, ids []int) (err error) {
	scratch := faultfs.NewDisk(0)
	defer func() { err = errors.Join(err, scratch.Close()) }()
	files := scratch.Boot()
	groups := map[string][]storedReplica{}
	for _, id := range ids {
		dir := fmt.Sprint("/", id)
		if err := copyTree(c.Disk(id), c.Dir(id), scratch.Raw(), dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		// Within the fault model, no group ever goes on without an entry that it has committed.
		if kept, _ := files.ReadDir(filepath.Join(dir, "conflicts")); len(kept) > 0 {
			return fmt.Errorf("broker %d has kept conflicts: %q", id, kept)
		}
		pool := segment.NewPool(segment.PoolConfig{FS: files, MaxOpenFiles: 64})
		shared, err := pool.OpenJournal(filepath.Join(dir, "logs"), journal.Config{Dir: filepath.Join(dir, "journal")})
		if err != nil {
			return err
		}
		defer shared.Close()
		storages := map[string]replication.Storage{metadata.GroupID: boltlog.NewStorage(files, filepath.Join(dir, "metadata.db"))}
		logs, _ := files.ReadDir(filepath.Join(dir, "logs")) // A broker without replicas has none.
		for _, group := range logs {
			storages[group] = replication.NewSegmentStorage(pool, filepath.Join(dir, "logs", group))
		}
		for group, storage := range storages {
			if log, recovered, err := storage.Open(); err == nil {
				defer log.Close()
				groups[group] = append(groups[group], storedReplica{log, id, recovered.Checkpoint})
			}
		}
	}
	compared := map[string]int{}
	for group, replicas := range groups {
		count, err := compareGroup(group, replicas)
		if err != nil {
			return err
		}
		kind, _ := newMachine(group)
		compared[kind] += count
	}
	if compared["metadata"] == 0 || compared["coordinator"] == 0 || compared["partition"] == 0 {
		return fmt.Errorf("too few replicas' states could be compared: %v", compared)
	}
	return nil
}

func copyTree(from vfs.FS, path string, to vfs.FS, target string) error {
	names, err := from.ReadDir(path)
	if errors.Is(err, syscall.ENOTDIR) {
		data, err := vfs.ReadFile(from, path)
		if err != nil {
			return err
		}
		return vfs.WriteFileAtomic(to, target, data)
	}
	if err == nil {
		err = to.MkdirAll(target)
	}
	for _, name := range names {
		if err == nil {
			err = copyTree(from, filepath.Join(path, name), to, filepath.Join(target, name))
		}
	}
	return err
}

// compareGroup hashes the state at each replica's checkpoint, which its running machine wrote, and at the end of
// the shortest log. Each replica gets there from its base and from its checkpoint. It counts matches between brokers.
func compareGroup(group string, replicas []storedReplica) (compared int, _ error) {
	indexes, shortest := map[uint64]bool{}, uint64(math.MaxUint64)
	for _, r := range replicas {
		indexes[r.checkpoint.Index], shortest = true, min(shortest, r.Last().Index)
	}
	indexes[shortest] = true
	type witness struct {
		broker int
		from   uint64
		hash   [sha256.Size]byte
	}
	// Logs that have an entry of the same index and term are the same up to it.
	first := map[segment.Position]witness{}
	for index := range indexes {
		for _, r := range replicas {
			term, has := r.Term(index)
			at := segment.Position{Term: term, Index: index}
			for _, from := range []segment.Checkpoint{r.Base(), r.checkpoint} {
				_, machine := newMachine(group)
				if !has || index == 0 || from.Index > index || replication.Replay(prefix{r.Log, at}, from, machine) != nil {
					continue
				}
				state, _, err := machine.Checkpoint()
				if err != nil {
					return 0, err
				}
				this := witness{r.broker, from.Index, sha256.Sum256(state)}
				switch other, known := first[at]; {
				case !known:
					first[at] = this
				case other.hash != this.hash:
					return 0, fmt.Errorf("the replicas of %s differ at entry %d: broker %d has %.4x from entry %d on, and broker %d has %.4x from entry %d on",
						group, index, other.broker, other.hash, other.from, this.broker, this.hash, this.from)
				case other.broker != this.broker:
					compared++
				}
			}
		}
	}
	return compared, nil
}
