// Package boltfile opens Bolt files on a vfs.FS, and makes damage in one an error.
// Bolt itself has no checksums on its pages: it panics, returns wrong values, or
// quietly falls back to the transaction before the last.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"runtime/debug"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// ErrDamaged marks a file or value that cannot be trusted.
var ErrDamaged = errors.New("damaged")

const pageBytes = vfs.BoltPageBytes

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// guard runs f, which uses Bolt, and turns a panic or memory fault into ErrDamaged.
func guard(f func() error) (err error) {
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
func CheckHeaders(fs vfs.FS, path string) error {
	const pageHeaderBytes, metaBytes = 16, 56
	pages, err := vfs.ReadFile(fs, path)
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
	return guard(func() error {
		checkTree(pages)
		return nil
	})
}
