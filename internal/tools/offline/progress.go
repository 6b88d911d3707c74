package offline

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	decisionsName = "decisions"
	lossSeparator = "; "
)

// progress keeps on disk what a recovery has learnt from the state that it goes on to
// destroy, so that a run after an interrupted one decides and reports the same.
type progress struct {
	fs  vfs.FS
	dir string
}

func progressOf(dir *datadir.Dir) progress {
	return progress{dir.FS(), filepath.Join(dir.Path(), "recovery")}
}

// clear is for a run that is about to make its report.
func (p progress) clear() error { return p.fs.RemoveAll(p.dir) }

// forgetCommits is for a new recovery: the broker may have run since they were recorded.
// Losses stay until a run has reported them.
func (p progress) forgetCommits() error { return p.write(decisionsName, nil) }

// read returns nothing for a file that was never written.
func (p progress) read(name string) ([]byte, error) {
	data, err := vfs.ReadFile(p.fs, filepath.Join(p.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (p progress) write(name string, data []byte) error {
	if err := vfs.MkdirDurable(p.fs, p.dir); err != nil {
		return err
	}
	return vfs.WriteFileAtomic(p.fs, filepath.Join(p.dir, name), data)
}

// loss returns what has been recorded of a group.
func (p progress) loss(group string) (string, error) {
	data, err := p.read(group)
	return string(data), err
}

// recordLoss must return before the evidence of the loss is removed.
func (p progress) recordLoss(group, loss string) error {
	known, err := p.loss(group)
	if err != nil {
		return err
	}
	if !strings.Contains(known, loss) {
		known = joinLosses(known, loss)
	}
	// Written even if it is known: the run that wrote it may have ended before its sync.
	return p.write(group, []byte(known))
}

func joinLosses(losses ...string) string {
	return strings.Join(slices.DeleteFunc(losses, func(loss string) bool { return loss == "" }), lossSeparator)
}

// mergeCommits adds the decisions of earlier runs to commits, which are by producer id, and records them all.
func (p progress) mergeCommits(commits map[int64]*statepb.Decision) error {
	data, err := p.read(decisionsName)
	if err != nil {
		return err
	}
	for rest := bytes.NewReader(data); rest.Len() > 0; {
		decision := new(statepb.Decision)
		if err := (protodelim.UnmarshalOptions{MaxSize: int64(len(data))}).UnmarshalFrom(rest, decision); err != nil {
			return fmt.Errorf("%q is damaged: remove it and run again: %w", filepath.Join(p.dir, decisionsName), err)
		}
		commits[decision.GetTransaction().GetProducerId()] = decision
	}
	var all bytes.Buffer
	for _, decision := range commits {
		if _, err := protodelim.MarshalTo(&all, decision); err != nil {
			return err
		}
	}
	return p.write(decisionsName, all.Bytes())
}
