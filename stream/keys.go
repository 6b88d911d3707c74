package stream

import (
	"bytes"
	"time"

	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A result that was read from a topic is taken back without its earlier value, so encode cannot say where
// that went. The state therefore keeps each key that encode has given such a result, until its time is final.

// keyTable follows the steps' tables, and all outputs share it, so that code can add an output without a reset.
// It has only members, each with its record's key for a group. No window cuts them, so none is ever settled.
var keyTable = tableSpec{size: time.Millisecond, neverOpen: true}

func (s *state) keys() *table { return s.tables[len(s.tables)-1] }

// takeKey returns the key that was kept under an id, and forgets it. It is nil if there is none.
func (w *work) takeKey(id string) []byte {
	t := w.state.keys()
	timeMs, ok := t.memberTimes[id]
	if !ok {
		return nil
	}
	k := t.memberKey(memberID{timeMs, id})
	kept, _ := t.get(k)
	t.remove(k)
	return append([]byte{}, kept.Member.GetGroup()...)
}

// keepKey leaves out a result whose time is final, which the state cannot hold, or is too far ahead to become so.
func (w *work) keepKey(id string, from *provenance, key []byte) error {
	if from.tooEarly || from.timeMs < w.last.GetFinalMs() {
		return nil
	}
	t := w.state.keys()
	k, entry := t.memberKey(memberID{from.timeMs, id}), pipelinelog.Entry{Member: &statepb.PipelineMember{Group: bytes.Clone(key)}}
	if size := usageOf(k, entry).bytes; size > maxMemberBytes {
		return failure(ErrStateTooLarge, "the key of %v takes %d bytes to keep for its tombstone, over the limit of %d for one", from, size, maxMemberBytes)
	}
	t.put(k, entry)
	return nil
}
