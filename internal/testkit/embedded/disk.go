package embedded

import (
	"os"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// unsynced is a disk whose syncs do nothing. A test in one process cannot tell, since it cannot cut
// the real disk's power, and syncs would be much of its time. A test of durability brings a faultfs.
type unsynced struct{ vfs.FS }

func (unsynced) SyncDir(string) error { return nil }

func (u unsynced) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := u.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

func (u unsynced) OpenBolt(path string, mode vfs.Mode) (vfs.BoltFile, error) {
	file, err := u.FS.OpenBolt(path, mode)
	if err != nil {
		return nil, err
	}
	return unsyncedBolt{file}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }

type unsyncedBolt struct{ vfs.BoltFile }

// Descriptor calls the file a copy, which Bolt does not sync.
func (b unsyncedBolt) Descriptor() (file *os.File, isCopy bool) {
	file, _ = b.BoltFile.Descriptor()
	return file, true
}
