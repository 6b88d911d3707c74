package boltlog

import (
	"bytes"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

func TestAnAppendDoesNotWriteALargeBaseAgain(t *testing.T) {
	s, l, want := filled(t)
	want.base, want.entries = segment.Checkpoint{Index: 55, Term: 3, State: bytes.Repeat([]byte("s"), 1<<20)}, nil
	testkit.Must(t, l.SaveCheckpoint(want.base))
	allocated := func(l replication.Log) (total int64) {
		testkit.Must(t, l.(*log).file.Transact(func(store raftnode.BoltStore) error {
			stats := store.Stats()
			total = stats.TxStats.GetPageAlloc()
			return nil
		}))
		return total
	}
	for _, when := range []string{"after the checkpoint", "after a restart"} {
		before, next := allocated(l), entries(3, l.Last().Index+1, l.Last().Index+1)
		testkit.Must(t, l.Append(next))
		if written := allocated(l) - before; written == 0 || written > 16*vfs.BoltPageBytes {
			t.Errorf("%s, an append wrote %d bytes", when, written)
		}
		want.entries = append(want.entries, next...)
		expectStored(t, s, l, want)
		var err error
		l, _, err = s.Open()
		testkit.Must(t, err)
	}
	testkit.Must(t, l.Close())
}
