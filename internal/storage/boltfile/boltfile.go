// Package boltfile makes damage in a Bolt file an error. Bolt itself has no
// checksums on its pages: it panics, returns wrong values, or quietly falls back
// to the transaction before the last.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// ErrDamaged marks a file or value that cannot be trusted.
var ErrDamaged = errors.New("damaged")

const pageBytes = 4096

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Options returns the settings that every file is opened with.
func Options() *bbolt.Options {
	return &bbolt.Options{PageSize: pageBytes, Timeout: time.Second}
}

// Guard runs f, which uses Bolt, and turns a panic or memory fault into ErrDamaged.
func Guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return f()
}

// Seal prefixes a value with a checksum of itself and its key.
func Seal(key, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, checksum(key, value)), value...)
}

// Unseal checks and strips what Seal added.
func Unseal(key, sealed []byte) ([]byte, error) {
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != checksum(key, sealed[crc32.Size:]) {
		return nil, fmt.Errorf("%w: the value of %q fails its checksum", ErrDamaged, key)
	}
	return sealed[crc32.Size:], nil
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// CheckHeaders verifies both of a file's meta pages, and the structure under them.
func CheckHeaders(path string) error {
	const pageHeaderBytes, metaBytes = 16, 56
	pages, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if len(pages) < 2*pageBytes {
		return fmt.Errorf("%w: %s is too short for its headers", ErrDamaged, path)
	}
	for page := range 2 {
		meta := pages[page*pageBytes+pageHeaderBytes:]
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:metaBytes])
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[metaBytes:]) {
			return fmt.Errorf("%w: header %d of %s fails its checksum", ErrDamaged, page, path)
		}
	}
	return Guard(func() error {
		checkTree(pages)
		return nil
	})
}

// Renew replaces a file with a fresh copy of its keys and values. Damage that a
// reader cannot see, such as in the free list, would otherwise spread with later
// writes. Call it after the values have been verified. With no room for the
// copy, the file stays as it is.
func Renew(path string) error {
	fresh := path + ".new"
	defer func() { _ = os.Remove(fresh) }()
	if err := Guard(func() error { return copyFile(path, fresh) }); err != nil {
		if errors.Is(err, ErrDamaged) {
			return err
		}
		return nil
	}
	if err := os.Rename(fresh, path); err != nil {
		return err
	}
	return vfs.OS.SyncDir(filepath.Dir(path))
}

func copyFile(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	source, err := bbolt.Open(from, 0o600, ReadOnly())
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := bbolt.Open(to, 0o600, Options())
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	return bbolt.Compact(target, source, 0)
}

// ReadOnly returns the settings for reading a file that may be damaged.
func ReadOnly() *bbolt.Options {
	options := Options()
	options.ReadOnly = true
	return options
}
