package raftnode

import (
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// BoltStore is raft-boltdb's store, with entries read and written in other types than Raft's.
type BoltStore struct{ *raftboltdb.BoltStore }

// OpenBoltStore commits one transaction, unless the options are read-only.
func OpenBoltStore(path string, options *bbolt.Options) (BoltStore, error) {
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options, NoSync: options.NoSync})
	return BoltStore{store}, err
}

// Entry returns the encoding that PutEntries stored at an index.
func (s BoltStore) Entry(index uint64) ([]byte, error) {
	var log raft.Log
	err := s.GetLog(index, &log)
	return log.Data, err
}

// PutEntries stores entries in one synced transaction.
func (s BoltStore) PutEntries(entries []segment.Entry, encode func(segment.Entry) []byte) error {
	logs := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		logs[i] = &raft.Log{Index: entry.Index, Term: entry.Term, Data: encode(entry)}
	}
	return s.StoreLogs(logs)
}
