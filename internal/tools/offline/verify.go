// Package offline checks and salvages the data directory of a stopped node.
package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/replication/boltlog"
)

// Findings is what Verify saw.
type Findings struct {
	Replicas int
	Entries  uint64
	Bytes    int64
	// Problems has a line for each damaged file or range.
	Problems []string
}

// open locks a directory that a node has used. It creates none.
func open(disk vfs.FS, path string) (*datadir.Dir, error) {
	if _, err := disk.Stat(filepath.Join(path, "node.json")); err != nil {
		return nil, fmt.Errorf("%q is not a broker's data directory: %w", path, err)
	}
	return datadir.Open(disk, path)
}

// Verify reads every byte that a node has stored, and changes nothing.
func Verify(path string) (f Findings, err error) {
	dir, err := open(vfs.OS, path)
	if err != nil {
		return f, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	identity, err := dir.Identity()
	f.note("node.json", err)
	f.note("the votes", votes.Verify(vfs.OS, dir.Votes()))
	if err := boltlog.NewStorage(vfs.OS, dir.Metadata()).Verify(); identity.Cluster != "" || !errors.Is(err, fs.ErrNotExist) {
		f.note("the metadata", err)
	}
	knowsReplicas := len(f.Problems) == 0 && identity.Cluster != ""
	groups, err := vfs.OS.ReadDir(dir.Logs())
	if errors.Is(err, fs.ErrNotExist) && identity.Cluster == "" {
		return f, nil
	}
	f.note("the logs", err)
	slices.Sort(groups)
	redone := f.readJournal(dir, identity)
	for _, group := range groups {
		f.inspect(redone, filepath.Join(dir.Logs(), group))
	}
	if !knowsReplicas {
		return f, nil
	}
	expected, err := expectedReplicas(dir, identity.Node)
	for _, group := range expected {
		if _, found := slices.BinarySearch(groups, group); !found {
			f.note(fmt.Sprintf("replica %q", group), errors.New("its directory is missing"))
		}
	}
	return f, err
}

// expectedReplicas returns the groups that the node has taken part in, and that the metadata still places on it.
func expectedReplicas(dir *datadir.Dir, node int32) (groups []string, err error) {
	// Opening a Bolt file writes to it, so these are read from copies.
	scratch, err := os.MkdirTemp("", "millpond-verify-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	votesCopy, metadataCopy := filepath.Join(scratch, "votes"), filepath.Join(scratch, "metadata")
	if err := errors.Join(copyFile(votesCopy, dir.Votes()), copyFile(metadataCopy, dir.Metadata())); err != nil {
		return nil, err
	}
	store, err := votes.Open(vfs.OS, votesCopy)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	machine := metadata.NewMachine()
	log, _, err := replay(boltlog.NewStorage(vfs.OS, metadataCopy), machine)
	if err != nil {
		return nil, err
	}
	for _, topic := range machine.View().Placed() {
		for i, p := range topic.GetPartitions() {
			group := topic.GroupID(int32(i))
			if hardState, _ := store.Get(group); hardState != nil && !p.GetMoving() && metadata.Hosts(p, node) {
				groups = append(groups, group)
			}
		}
	}
	return groups, log.Close()
}

func copyFile(to, from string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}

func (f *Findings) note(what string, err error) {
	if err != nil {
		f.Problems = append(f.Problems, fmt.Sprintf("%s: %v", what, err))
	}
}

// readJournal returns the logs as the next start will have them.
func (f *Findings) readJournal(dir *datadir.Dir, identity datadir.Identity) vfs.FS {
	files, err := journal.Read(vfs.OS, dir.Journal(), identity.NeedsJournal)
	f.note("the journal", err)
	for i, contents := range files {
		if contents.Incomplete {
			f.note("the journal", fmt.Errorf("file %d is missing or badly damaged, so any replica may have lost its last entries", i))
		} else if contents.Damaged {
			f.note("the journal", fmt.Errorf("file %d has damaged sectors", i))
		}
	}
	return segment.Overlay(vfs.OS, dir.Logs(), files[:])
}

func (f *Findings) inspect(disk vfs.FS, dir string) {
	report, err := segment.Inspect(disk, dir)
	what := fmt.Sprintf("replica %q", filepath.Base(dir))
	f.Replicas, f.Entries, f.Bytes = f.Replicas+1, f.Entries+report.Entries, f.Bytes+report.Bytes
	f.note(what, err)
	for _, damage := range report.Damaged {
		f.note(what, fmt.Errorf("entries %d to %d are damaged", damage.First, damage.Last))
	}
	for _, first := range report.BadSidecars {
		f.note(what, fmt.Errorf("the checkpoint of the segment from entry %d is damaged or missing", first))
	}
	if loss := report.Loss; loss != nil && loss.Synced {
		f.note(what, fmt.Errorf("synced entries after %d are damaged", report.Last.Index))
	} else if loss != nil && loss.Presumed {
		f.note(what, fmt.Errorf("entries after %d may have been lost with the journal", report.Last.Index))
	} else if loss != nil {
		f.note(what, fmt.Errorf("what follows entry %d is damaged, or was torn by a power cut", report.Last.Index))
	}
}
