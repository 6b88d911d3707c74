package objectstore

import (
	"context"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

var tempName = regexp.MustCompile(`^\.[A-Z2-7]{26,}` + regexp.QuoteMeta(vfs.TempSuffix) + `$`)

// DeleteUnfinished deletes what killed writers have left, which no listing shows, in those folders directly under
// prefix that abandoned chooses. A Put that is still under way there fails. A bucket keeps nothing of the kind.
func DeleteUnfinished(ctx context.Context, s Store, prefix string, abandoned func(folder string) bool) error {
	d, ok := s.(*directory)
	if !ok {
		return nil
	}
	return failed("clear", prefix, d, classifyFileError(d.deleteUnfinished(ctx, filepath.Join(d.root, prefix), abandoned)))
}

func (d *directory) deleteUnfinished(ctx context.Context, parent string, abandoned func(string) bool) error {
	folders, err := d.namesIn(parent)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !abandoned(folder) {
			continue
		}
		if err := d.deleteTemps(filepath.Join(parent, folder), func() {}); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUnfinishedIn is DeleteUnfinished for one folder, which is in use. If it finds anything, it first
// calls awaitPuts, which must return once the caller's own writes that were under way there have ended.
func DeleteUnfinishedIn(s Store, folder string, awaitPuts func()) error {
	d, ok := s.(*directory)
	if !ok {
		return nil
	}
	return failed("clear", folder, d, classifyFileError(d.deleteTemps(filepath.Join(d.root, folder), awaitPuts)))
}

func (d *directory) deleteTemps(folder string, awaitPuts func()) error {
	names, err := d.namesIn(folder)
	names = slices.DeleteFunc(names, func(name string) bool { return !tempName.MatchString(name) })
	if err != nil || len(names) == 0 {
		return err
	}
	awaitPuts()
	for _, name := range names {
		if err := d.delete(filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

// namesIn returns none for what is no folder.
func (d *directory) namesIn(folder string) ([]string, error) {
	names, err := d.fs.ReadDir(folder)
	if isAny(err, fs.ErrNotExist, syscall.ENOTDIR) {
		return nil, nil
	}
	return names, err
}
