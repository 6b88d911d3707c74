package pipelinelog

import (
	"encoding/binary"
	"fmt"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// EntryKey names an entry of state. Compaction compares bytes, so it has one
// encoding, big-endian:
//
//	member (1 bit)  table (31 bits)  time (8 bytes)  key
type EntryKey struct {
	// Table counts the steps that keep state, so that others can come and go.
	Table uint32
	// TimeMs is the start of the window, and Key the key in it.
	TimeMs int64
	Key    string
	// Member marks a result of another window that the step has taken.
	// TimeMs is then its event time, and Key the id of that window.
	Member bool
}

// Entry is the value of an entry of state.
type Entry struct {
	// Aggregate is JSON. It is empty for a key that has only been seen, or has only members.
	Aggregate []byte
	Revision  int64
	// Member is set, and nothing else, if the key says so.
	Member *statepb.PipelineMember
}

const (
	entryHeadBytes = 12
	memberBit      = 1 << 31
)

func (k EntryKey) encode() []byte {
	table := k.Table
	if k.Member {
		table |= memberBit
	}
	key := binary.BigEndian.AppendUint32(make([]byte, 0, entryHeadBytes+len(k.Key)), table)
	return append(binary.BigEndian.AppendUint64(key, uint64(k.TimeMs)), k.Key...)
}

// Put returns the record that sets an entry.
func (k EntryKey) Put(e Entry) (Record, error) {
	r := &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Entry{Entry: e.Aggregate}, Revision: e.Revision}
	if k.Member {
		r.Kind = &statepb.PipelineRecord_Member{Member: e.Member}
	}
	return encode(StatePartition, k.encode(), r)
}

// Delete returns the record that removes an entry.
func (k EntryKey) Delete() Record { return Record{Partition: StatePartition, Key: k.encode()} }

// DecodeEntry reads a record of the state partition.
func DecodeEntry(key, value []byte) (k EntryKey, e Entry, present bool, err error) {
	if len(key) < entryHeadBytes {
		return k, e, false, fmt.Errorf("a pipeline did not write the key %q", key)
	}
	table := binary.BigEndian.Uint32(key)
	k = EntryKey{Table: table &^ memberBit, TimeMs: int64(binary.BigEndian.Uint64(key[4:])), Key: string(key[entryHeadBytes:]), Member: table&memberBit != 0}
	if value == nil {
		return k, e, false, nil
	}
	r, err := decode(value)
	return k, Entry{r.GetEntry(), r.GetRevision(), r.GetMember()}, err == nil, err
}
