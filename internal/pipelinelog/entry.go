package pipelinelog

import (
	"encoding/binary"
	"fmt"

	"github.com/millpond-log/millpond/internal/pb/statepb"
)

// EntryKey names an entry of state. Compaction compares bytes, so it has one
// encoding, big-endian:
//
//	table (4)  window start (8)  key
type EntryKey struct {
	// Table counts the steps that keep state, so that others can come and go.
	Table   uint32
	StartMs int64
	Key     string
}

const entryHeadBytes = 12

func (k EntryKey) encode() []byte {
	key := binary.BigEndian.AppendUint32(make([]byte, 0, entryHeadBytes+len(k.Key)), k.Table)
	return append(binary.BigEndian.AppendUint64(key, uint64(k.StartMs)), k.Key...)
}

// Put returns the record that sets an entry.
func (k EntryKey) Put(value []byte) (Record, error) {
	return encode(StatePartition, k.encode(), &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Entry{Entry: value}})
}

// Delete returns the record that removes an entry.
func (k EntryKey) Delete() Record { return Record{Partition: StatePartition, Key: k.encode()} }

// DecodeEntry reads a record of the state partition.
func DecodeEntry(key, value []byte) (k EntryKey, entry []byte, present bool, err error) {
	if len(key) < entryHeadBytes {
		return k, nil, false, fmt.Errorf("a pipeline did not write the key %q", key)
	}
	k = EntryKey{binary.BigEndian.Uint32(key), int64(binary.BigEndian.Uint64(key[4:])), string(key[entryHeadBytes:])}
	if value == nil {
		return k, nil, false, nil
	}
	r, err := decode(value)
	return k, r.GetEntry(), err == nil, err
}
