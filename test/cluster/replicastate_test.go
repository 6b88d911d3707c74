package cluster_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/replication/statemachine"
	"github.com/millpond-log/millpond/test/cluster"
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

// compareReplicas checks that the stopped brokers' state machines agree wherever their logs do. Opening
// a log may change it, so it reads copies. What is damaged is passed over, but some of each kind must be compared.
func compareReplicas(c *cluster.Cluster) (err error) {
	scratch, err := os.MkdirTemp("", "millpond-replicas-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	pool, groups := segment.NewPool(segment.PoolConfig{FS: vfs.OS, MaxOpenFiles: 64}), map[string][]storedReplica{}
	for _, id := range c.IDs() {
		dir := filepath.Join(scratch, fmt.Sprint(id))
		if err := os.CopyFS(dir, os.DirFS(c.Dir(id))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		storages := map[string]replication.Storage{metadata.GroupID: boltlog.NewStorage(vfs.OS, filepath.Join(dir, "metadata.db"))}
		logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
		for _, path := range logs {
			storages[filepath.Base(path)] = replication.NewSegmentStorage(pool, path)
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
