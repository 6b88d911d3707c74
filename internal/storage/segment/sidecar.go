package segment

import (
	"errors"
	"hash/crc32"
	"math"
)

// The base and the sidecars share one format, so that retention can turn a
// sidecar into the base by renaming it, even on a full disk. Little-endian:
//
//	0       4     6       8      12      20     28    36       40       44         48          52
//	| magic | ver | flags | salt | index | term | end | nMarks | nTerms | stateLen | lookupLen |
//	| (index, offset) × nMarks | (index, term) × nTerms | state | lookup | crc |
//
// Every version keeps the magic, the version and the trailing checksum where
// they are, so a flipped bit is never mistaken for a newer format.
const (
	sidecarMagic      = "MPCK"
	sidecarVersion    = 1
	sidecarFixedBytes = 52
	pairBytes         = 16
	checksumBytes     = 4

	flagSealed = 1 << 0
	flagWiping = 1 << 1

	// maxIndex leaves room to count past any index without overflow.
	maxIndex = math.MaxInt64
)

var errBadSidecar = errors.New("checkpoint file is damaged")

type sidecar struct {
	Checkpoint
	salt uint32
	// sealed says that a segment starts at Index+1.
	sealed bool
	// wiping, in a base, says that all other files belong to a log that was reset.
	wiping bool
	// layout and terms reach up to Index. A base needs neither.
	layout layout
	terms  termTable
}

func (s *sidecar) encode() []byte {
	var flags uint16
	if s.sealed {
		flags |= flagSealed
	}
	if s.wiping {
		flags |= flagWiping
	}
	pairs := len(s.layout.marks) + len(s.terms)
	b := make([]byte, 0, sidecarFixedBytes+pairs*pairBytes+len(s.State)+len(s.Lookup)+checksumBytes)
	b = append(b, sidecarMagic...)
	b = byteOrder.AppendUint16(b, sidecarVersion)
	b = byteOrder.AppendUint16(b, flags)
	b = byteOrder.AppendUint32(b, s.salt)
	b = byteOrder.AppendUint64(b, s.Index)
	b = byteOrder.AppendUint64(b, s.Term)
	b = byteOrder.AppendUint64(b, uint64(s.layout.end.offset))
	for _, n := range []int{len(s.layout.marks), len(s.terms), len(s.State), len(s.Lookup)} {
		b = byteOrder.AppendUint32(b, uint32(n))
	}
	for _, m := range s.layout.marks {
		b = byteOrder.AppendUint64(byteOrder.AppendUint64(b, m.index), uint64(m.offset))
	}
	for _, p := range s.terms {
		b = byteOrder.AppendUint64(byteOrder.AppendUint64(b, p.Index), p.Term)
	}
	b = append(append(b, s.State...), s.Lookup...)
	return byteOrder.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// decodeSidecar fails with errBadSidecar or ErrNewerFormat. The result aliases b.
func decodeSidecar(b []byte) (*sidecar, error) {
	b, err := openEnvelope(b)
	if err != nil {
		return nil, err
	}
	flags := byteOrder.Uint16(b[6:])
	s := &sidecar{salt: byteOrder.Uint32(b[8:]), sealed: flags&flagSealed != 0, wiping: flags&flagWiping != 0}
	s.Index, s.Term = byteOrder.Uint64(b[12:]), byteOrder.Uint64(b[20:])
	s.layout.end = mark{index: s.Index + 1, offset: int64(byteOrder.Uint64(b[28:]))}
	count := func(offset int) int64 { return int64(byteOrder.Uint32(b[offset:])) }
	marks, terms, stateBytes, lookupBytes := count(36), count(40), count(44), count(48)
	rest := b[sidecarFixedBytes:]
	if flags > flagSealed|flagWiping || int64(len(rest)) != (marks+terms)*pairBytes+stateBytes+lookupBytes {
		return nil, errBadSidecar
	}
	for range marks {
		s.layout.marks = append(s.layout.marks, mark{index: byteOrder.Uint64(rest), offset: int64(byteOrder.Uint64(rest[8:]))})
		rest = rest[pairBytes:]
	}
	for range terms {
		s.terms = append(s.terms, Position{Index: byteOrder.Uint64(rest), Term: byteOrder.Uint64(rest[8:])})
		rest = rest[pairBytes:]
	}
	s.State, s.Lookup = clipped(rest[:stateBytes]), clipped(rest[stateBytes:])
	if !s.consistent() {
		return nil, errBadSidecar
	}
	return s, nil
}

// openEnvelope checks what all versions share, and strips the checksum.
func openEnvelope(b []byte) ([]byte, error) {
	n := len(b) - checksumBytes
	if n < len(sidecarMagic)+2 || string(b[:len(sidecarMagic)]) != sidecarMagic ||
		byteOrder.Uint32(b[n:]) != crc32.Checksum(b[:n], castagnoli) {
		return nil, errBadSidecar
	}
	switch version := byteOrder.Uint16(b[4:]); {
	case version > sidecarVersion:
		return nil, ErrNewerFormat
	case version < sidecarVersion || n < sidecarFixedBytes:
		return nil, errBadSidecar
	}
	return b[:n], nil
}

// consistent checks the orderings that searches rely on.
func (s *sidecar) consistent() bool {
	marks, terms := s.layout.marks, s.terms
	if s.Index > maxIndex || (len(marks) == 0) != (len(terms) == 0) {
		return false
	}
	if len(marks) == 0 {
		return true
	}
	for i, m := range marks {
		next := s.layout.end
		if i+1 < len(marks) {
			next = marks[i+1]
		}
		if m.index >= next.index || m.offset >= next.offset {
			return false
		}
	}
	for i := 1; i < len(terms); i++ {
		if terms[i-1].Index >= terms[i].Index || terms[i-1].Term >= terms[i].Term {
			return false
		}
	}
	last := terms[len(terms)-1]
	return marks[0].offset == 0 && terms[0].Index < marks[0].index && last.Index <= s.Index && last.Term == s.Term
}
