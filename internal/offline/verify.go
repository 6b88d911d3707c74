// Package offline checks and salvages the data directory of a stopped node.
package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/boltlog"
	"github.com/millpond-log/millpond/internal/datadir"
	"github.com/millpond-log/millpond/internal/segment"
	"github.com/millpond-log/millpond/internal/vfs"
	"github.com/millpond-log/millpond/internal/votes"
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
func open(path string) (*datadir.Dir, error) {
	if _, err := os.Stat(filepath.Join(path, "node.json")); err != nil {
		return nil, fmt.Errorf("%q is not a broker's data directory: %w", path, err)
	}
	return datadir.Open(path)
}

// Verify reads every byte that a node has stored, and changes nothing.
func Verify(path string) (f Findings, err error) {
	dir, err := open(path)
	if err != nil {
		return f, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	identity, err := dir.Identity()
	f.note("node.json", err)
	f.note("the votes", votes.Verify(dir.Votes()))
	if err := boltlog.Storage(dir.Metadata()).Verify(); identity.Cluster != "" || !errors.Is(err, fs.ErrNotExist) {
		f.note("the metadata", err)
	}
	groups, err := vfs.OS.ReadDir(dir.Logs())
	if errors.Is(err, fs.ErrNotExist) && identity.Cluster == "" {
		return f, nil
	}
	f.note("the logs", err)
	slices.Sort(groups)
	for _, group := range groups {
		f.inspect(filepath.Join(dir.Logs(), group))
	}
	return f, nil
}

func (f *Findings) note(what string, err error) {
	if err != nil {
		f.Problems = append(f.Problems, fmt.Sprintf("%s: %v", what, err))
	}
}

func (f *Findings) inspect(dir string) {
	report, err := segment.Inspect(vfs.OS, dir)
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
	} else if loss != nil {
		f.note(what, fmt.Errorf("what follows entry %d is damaged, or was torn by a power cut", report.Last.Index))
	}
}
