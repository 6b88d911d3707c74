package objectstore

import (
	"context"
	"io/fs"
	"path/filepath"
	"regexp"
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
		names, err := d.namesIn(filepath.Join(parent, folder))
		if err != nil {
			return err
		}
		for _, name := range names {
			if !tempName.MatchString(name) {
				continue
			}
			if err := d.delete(filepath.Join(parent, folder, name)); err != nil {
				return err
			}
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
