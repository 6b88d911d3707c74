// Package datadir owns a node's data directory: its lock, its layout, and the
// file that says whose it is.
package datadir

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	// Format is the newest directory format that this build reads. A directory keeps format 1 until every broker reads this one.
	Format = 2
)

// Identity is the content of node.json.
type Identity struct {
	Format int   `json:"format"`
	Node   int32 `json:"node"`
	// Disk is renewed whenever the node's votes are lost.
	Disk string `json:"disk"`
	// Cluster is empty until the node has founded or joined one.
	Cluster  string    `json:"cluster"`
	Founders []Founder `json:"founders"`
	// Recovering is set while `broker recover` rewrites the directory.
	Recovering bool `json:"recovering,omitempty"`
	// Discarding is set while the node deletes a cluster that it founded by mistake, and that held nothing.
	Discarding bool `json:"discarding,omitempty"`
	// Displaced is set once the node has stopped because its address is a broker of another cluster.
	Displaced bool `json:"displaced,omitempty"`
	// NeedsJournal is set, in format 2, once the logs depend on the journal.
	NeedsJournal bool `json:"needs_journal,omitempty"`
	// Checksum is the CRC-32 of the JSON with this field at 0.
	Checksum uint32 `json:"checksum"`
}

// Founder is a node as it was when the cluster formed.
type Founder struct {
	Node    int32  `json:"node"`
	Disk    string `json:"disk"`
	Address string `json:"address"`
	Rack    string `json:"rack,omitempty"`
}

// Dir is a locked data directory.
type Dir struct {
	fs   vfs.FS
	path string
	lock io.Closer
}

// Open creates the directory if need be, and locks it.
func Open(fs vfs.FS, path string) (*Dir, error) {
	if err := vfs.MkdirDurable(fs, path); err != nil {
		return nil, fmt.Errorf("create data directory %q: %w", path, err)
	}
	lock, err := fs.Lock(path)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("data directory %q is locked by another broker: stop that one, or choose another directory", path)
	} else if err != nil {
		return nil, fmt.Errorf("lock data directory %q: %w", path, err)
	}
	return &Dir{fs, path, lock}, nil
}

// FS returns the file system that the directory is on.
func (d *Dir) FS() vfs.FS { return d.fs }

// Path returns the directory.
func (d *Dir) Path() string { return d.path }

// Votes returns the path of the Bolt file of terms and votes.
func (d *Dir) Votes() string { return filepath.Join(d.path, "votes.db") }

// Metadata returns the path of the Bolt file of the metadata log.
func (d *Dir) Metadata() string { return filepath.Join(d.path, "metadata.db") }

// Logs returns the directory that has a subdirectory for each replica.
func (d *Dir) Logs() string { return filepath.Join(d.path, "logs") }

// Journal returns the directory of the journal that the logs share.
func (d *Dir) Journal() string { return filepath.Join(d.path, "journal") }

func (d *Dir) identityPath() string { return filepath.Join(d.path, "node.json") }

// Identity returns whose the directory is. For a new one, Format is 0.
func (d *Dir) Identity() (Identity, error) {
	var identity Identity
	data, err := vfs.ReadFile(d.fs, d.identityPath())
	if errors.Is(err, os.ErrNotExist) {
		hasData, err := d.fs.Exists(d.Metadata())
		if hasData {
			return identity, fmt.Errorf("data directory %q holds data but no node.json: restore that file, or empty the directory to rejoin as a new member", d.path)
		}
		return identity, err
	} else if err != nil {
		return identity, err
	}
	// A later format may differ in every other field.
	var header struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &header) == nil && header.Format > Format {
		return identity, fmt.Errorf("data directory %q has format %d, which is newer than this broker's %d: run a newer broker", d.path, header.Format, Format)
	}
	if json.Unmarshal(data, &identity) != nil || identity.Checksum != identity.sum() {
		return identity, fmt.Errorf("%q is damaged: restore it, or empty the directory to rejoin as a new member", d.identityPath())
	}
	return identity, nil
}

func (i Identity) sum() uint32 {
	i.Checksum = 0
	data, _ := json.Marshal(i) // it has only numbers and strings
	return crc32.ChecksumIEEE(data)
}

// SetIdentity replaces node.json durably.
func (d *Dir) SetIdentity(identity Identity) error {
	identity.Format = max(identity.Format, 1)
	identity.Checksum = identity.sum()
	data, err := json.MarshalIndent(identity, "", "  ")
	if err != nil {
		return err
	}
	return vfs.WriteFileAtomic(d.fs, d.identityPath(), append(data, '\n'))
}

// securedMark returns the path of the file that says that the directory has been served with TLS.
// It is no field of node.json, whose checksum 0.1.0 would then take for damage.
func (d *Dir) securedMark() string { return filepath.Join(d.path, "secured") }

// Secured reports whether MarkSecured was ever called for the directory.
func (d *Dir) Secured() (bool, error) { return d.fs.Exists(d.securedMark()) }

// MarkSecured records durably that the directory is served with TLS.
func (d *Dir) MarkSecured() error {
	// A broker with a full disk must still restart.
	if secured, err := d.Secured(); secured || err != nil {
		return err
	}
	return vfs.WriteFileAtomic(d.fs, d.securedMark(), nil)
}

// Close unlocks the directory.
func (d *Dir) Close() error { return d.lock.Close() }

// NewID returns a random id for a disk or a cluster.
func NewID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
