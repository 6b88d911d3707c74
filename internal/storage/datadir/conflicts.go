package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const copyBufferBytes = 1 << 20

func (d *Dir) conflictsPath() string { return filepath.Join(d.path, "conflicts") }

// Conflicts returns the paths of the copies that KeepConflict has made, and nobody has removed since.
func (d *Dir) Conflicts() ([]string, error) {
	paths, err := d.list(d.conflictsPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return paths, err
}

func (d *Dir) list(dir string) ([]string, error) {
	names, err := d.fs.ReadDir(dir)
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names, err
}

// KeepConflict durably copies a closed log, a file or a directory of files, to a directory
// of the given name among the conflicts, and returns its path. It leaves reserveBytes free.
func (d *Dir) KeepConflict(ctx context.Context, source, name string, reserveBytes int64) (string, error) {
	target := filepath.Join(d.conflictsPath(), name)
	if err := d.keep(ctx, source, target, reserveBytes); err != nil {
		_ = d.fs.RemoveAll(target) // The source is still whole.
		return "", fmt.Errorf("copy %q to %q: %w", source, target, err)
	}
	return target, nil
}

func (d *Dir) keep(ctx context.Context, source, target string, reserveBytes int64) error {
	// An earlier try may have been cut short.
	if err := d.fs.RemoveAll(target); err != nil {
		return err
	}
	files, bytes, err := d.filesOf(source)
	if err != nil {
		return err
	}
	if free, err := d.fs.FreeBytes(d.path); err == nil && free < bytes+reserveBytes {
		return fmt.Errorf("that takes %d more bytes of free space", bytes+reserveBytes-free)
	}
	if err := errors.Join(vfs.MkdirDurable(d.fs, d.conflictsPath()), vfs.MkdirDurable(d.fs, target)); err != nil {
		return err
	}
	buffer := make([]byte, copyBufferBytes)
	for _, file := range files {
		if err := d.copyFile(ctx, file, filepath.Join(target, filepath.Base(file)), buffer); err != nil {
			return err
		}
	}
	return d.fs.SyncDir(target)
}

// filesOf returns the files in a directory, or the file at path, and their size.
func (d *Dir) filesOf(path string) (files []string, bytes int64, err error) {
	info, err := d.fs.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.IsDir {
		return []string{path}, info.Size, nil
	}
	entries, err := d.list(path)
	if err != nil {
		return nil, 0, err
	}
	for _, entry := range entries {
		if info, err = d.fs.Stat(entry); err != nil {
			return nil, 0, err
		}
		if !info.IsDir {
			files, bytes = append(files, entry), bytes+info.Size
		}
	}
	return files, bytes, nil
}

func (d *Dir) copyFile(ctx context.Context, from, to string, buffer []byte) (err error) {
	source, err := d.fs.Open(from, vfs.ReadOnly)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := d.fs.Open(to, vfs.Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	for offset := int64(0); ctx.Err() == nil; {
		n, readErr := source.ReadAt(buffer, offset)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if err := target.WriteAt([][]byte{buffer[:n]}, offset); err != nil {
			return err
		}
		if readErr != nil {
			return target.Sync()
		}
		offset += int64(n)
	}
	return ctx.Err()
}
