package votes

import (
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
)

// No group's id begins with a slash.
const (
	lineageKey    = "/lineage"
	appliedPrefix = "/applied/"
)

// Lineage returns the directory's runs and sightings, which are empty at first.
func (s *Store) Lineage() *statepb.Lineage { return read(s, lineageKey, new(statepb.Lineage)) }

// Applied returns how far a group's log is known to have been applied, which is zero at first.
func (s *Store) Applied(group string) *statepb.Position {
	return read(s, appliedPrefix+group, new(statepb.Position))
}

func read[M proto.Message](s *Store, key string, message M) M {
	s.mu.Lock()
	sealed, ok := s.states[key]
	s.mu.Unlock()
	if ok {
		_ = proto.Unmarshal(sealed[crc32.Size:], message) // Its checksum shows that it is as it was marshalled.
	}
	return message
}

// PutLineage durably stores the lineage, and with it the positions of some groups. A nil one is deleted.
func (s *Store) PutLineage(lineage *statepb.Lineage, applied map[string]*statepb.Position) error {
	writes := make(map[string][]byte, len(applied)+1)
	seal := func(key string, message proto.Message) error {
		value, err := proto.Marshal(message)
		writes[key] = boltfile.Seal([]byte(key), value)
		return err
	}
	for group, position := range applied {
		if position == nil {
			writes[appliedPrefix+group] = nil
		} else if err := seal(appliedPrefix+group, position); err != nil {
			return err
		}
	}
	if err := seal(lineageKey, lineage); err != nil {
		return err
	}
	return s.submit(writes)
}
