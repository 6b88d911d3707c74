package objectstore

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"path/filepath"
	"strings"
	"syscall"
)

// errStopped unwinds a walk whose caller wants no more names.
var errStopped = errors.New("stopped")

func (d *directory) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return listing(d, prefix, func(emit func(string) bool) error {
		if err := d.walk(ctx, prefix, after, emit); !errors.Is(err, errStopped) {
			return classifyFileError(err)
		}
		return nil
	})
}

// walk emits the names under prefix. It holds one folder's entries for each level.
func (d *directory) walk(ctx context.Context, prefix, after string, emit func(string) bool) error {
	if err := ctx.Err(); err != nil || whollyBefore(prefix, after) {
		return err
	}
	entries, err := d.fs.ReadDir(filepath.Join(d.root, prefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The folder "a" is read before the file "a.b", but "a/" sorts after it. So
	// folders wait on a stack, which has the first in order on top.
	var waiting []string
	descendWhile := func(due func(folder string) bool) error {
		for top := len(waiting) - 1; top >= 0 && due(waiting[top]); top-- {
			if err := d.walk(ctx, waiting[top], after, emit); err != nil {
				return err
			}
			waiting = waiting[:top]
		}
		return ctx.Err()
	}
	for _, entry := range entries {
		name := prefix + entry
		if !validName(entry) || whollyBefore(name+"/", after) {
			continue
		}
		if err := descendWhile(func(folder string) bool { return folder < name }); err != nil {
			return err
		}
		// Only a folder has ".".
		isFolder, err := d.fs.Exists(filepath.Join(d.root, name) + "/.")
		switch {
		case isFolder:
			waiting = append(waiting, name+"/")
		case err != nil && !errors.Is(err, syscall.ENOTDIR):
			return err
		case name > after && !emit(name):
			return errStopped
		}
	}
	return descendWhile(func(string) bool { return true })
}

// whollyBefore reports whether every name that starts with prefix sorts before after.
func whollyBefore(prefix, after string) bool {
	return prefix < after && !strings.HasPrefix(after, prefix)
}
