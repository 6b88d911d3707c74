package segment

import (
	"errors"
	"io"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	readAheadBytes = markSpacingBytes + headerBytes
	pageBytes      = 4 << 10
	// minUncachedBytes is the size from which a read is worth a trip to the disk without the kernel's read-ahead.
	minUncachedBytes = 128 << 10
)

// scanner walks the frames of one segment file. After an I/O error it behaves
// as at the end of the file, so its findings count only if err is nil.
type scanner struct {
	file vfs.File // nil if the file is missing
	salt uint32
	// terms, if set, must agree with each header.
	terms termTable
	// at is the frame that the scanner stands before.
	at mark
	// limit is where the file, or the part of it that matters, ends.
	limit int64
	// aheadTo, while it lies ahead, is how far each read goes.
	aheadTo int64
	err     error

	// lease, if set, supplies the windows.
	lease *Lease
	// window is never filled again, because entries alias it.
	window       []byte
	windowOffset int64
}

// bytes returns n bytes at offset, or fewer at the end of the file.
func (s *scanner) bytes(offset, n int64) []byte {
	if n = min(n, s.limit-offset); n <= 0 || s.file == nil || s.err != nil {
		return nil
	}
	if offset < s.windowOffset || offset+n > s.windowOffset+int64(len(s.window)) {
		ahead := s.aheadTo - offset
		if ahead <= 0 {
			ahead = readAheadBytes
		}
		s.fill(offset, min(max(n+headerBytes, ahead), s.limit-offset))
	}
	b := s.window[offset-s.windowOffset:]
	return b[:min(n, int64(len(b)))]
}

func (s *scanner) fill(offset, size int64) {
	window, n, err := s.read(offset, int(size))
	if errors.Is(err, syscall.EIO) {
		n, err = readAroundBadPages(s.file, window, offset)
	}
	if errors.Is(err, io.EOF) {
		s.limit = offset + int64(n)
	} else if err != nil {
		s.err, n = err, 0
	}
	s.window, s.windowOffset = window[:n], offset
}

// read returns a new window of the given size, and how much of it was read.
func (s *scanner) read(offset int64, size int) (window []byte, n int, err error) {
	if s.lease == nil || size < minUncachedBytes {
		window = s.lease.Take(size)
		n, err = s.file.ReadAt(window, offset)
		return window, n, err
	}
	before := int(offset % pageBytes)
	pages := s.lease.Take((before + size + pageBytes - 1) / pageBytes * pageBytes)
	n, err = s.file.ReadUncached(pages, offset-int64(before))
	if n >= before+size {
		return pages[before : before+size], size, nil
	}
	return pages[before : before+size], max(n-before, 0), err
}

// readAroundBadPages reads zeros where the disk cannot read at all. Checksums
// then name the entries hit, and repairing those rewrites the bad sectors.
func readAroundBadPages(file vfs.File, b []byte, offset int64) (int, error) {
	for done := 0; done < len(b); {
		at := offset + int64(done)
		page := b[done:min(len(b), done+int(pageBytes-at%pageBytes))]
		if n, err := file.ReadAt(page, at); errors.Is(err, syscall.EIO) {
			clear(page)
		} else if err != nil {
			return done + n, err
		}
		done += len(page)
	}
	return len(b), nil
}

func (s *scanner) decode(b []byte, lowest, highest uint64) (header, bool) {
	h, ok := decodeHeader(b, s.salt)
	return h, ok && lowest <= h.index && h.index <= highest && (s.terms == nil || s.terms.at(h.index) == h.term)
}

// header returns the header of the current frame, if it is intact.
func (s *scanner) header() (header, bool) {
	return s.decode(s.bytes(s.at.offset, headerBytes), s.at.index, s.at.index)
}

// entry returns the current frame, which has the header h, if it is intact.
func (s *scanner) entry(h header) (Entry, bool) {
	return decodePayload(h, s.bytes(s.at.offset+headerBytes, h.frameBytes()-headerBytes))
}

// skip moves past the current frame, which has the header h.
func (s *scanner) skip(h header) { s.at = s.at.after(h.frameBytes()) }

// resync moves from a destroyed header to the next intact one before bound.
// If there is none, it moves to bound and returns false.
func (s *scanner) resync(bound mark) bool {
	for offset := s.at.offset + headerBytes; ; {
		b := s.bytes(offset, min(markSpacingBytes, bound.offset-offset))
		if len(b) < headerBytes {
			s.at = bound
			return false
		}
		for ; len(b) >= headerBytes; b, offset = b[1:], offset+1 {
			if b[versionOffset] != frameVersion {
				continue
			}
			framesThatFit := uint64(offset-s.at.offset) / headerBytes
			if h, ok := s.decode(b, s.at.index+1, min(bound.index-1, s.at.index+framesThatFit)); ok {
				s.at = mark{index: h.index, offset: offset}
				return true
			}
		}
	}
}

// skipDamage moves past a destroyed header in a segment that ends with the
// entry last. It returns what is lost, and whether anything is left.
func (s *scanner) skipDamage(y *layout, last uint64) (*DamageError, bool) {
	first := s.at.index
	if first >= y.end.index || len(s.bytes(s.at.offset, headerBytes)) < headerBytes {
		return &DamageError{First: first, Last: last}, false
	}
	_, bound := y.around(first)
	s.resync(bound)
	return &DamageError{First: first, Last: s.at.index - 1}, true
}

// seek moves to where the frame of index starts, which may be the end of the
// segment. It fails only if the headers on both sides of that place are destroyed.
func (s *scanner) seek(y *layout, last, index uint64) *DamageError {
	for s.at, _ = y.around(index); s.at.index < index; {
		if h, ok := s.header(); ok {
			s.skip(h)
		} else if damage, more := s.skipDamage(y, last); !more || damage.Last >= index {
			return damage
		}
	}
	return nil
}

// eachHeader visits the intact headers from here to the limit, up to the entry
// last. It returns false if that stretch ends in bytes that no header explains,
// other than a part of a header.
func (s *scanner) eachHeader(last uint64, visit func(at mark, h header)) bool {
	for s.at.index <= last && s.limit-s.at.offset >= headerBytes {
		if h, ok := s.header(); ok {
			visit(s.at, h)
			s.skip(h)
		} else if !s.resync(mark{index: last + 1, offset: s.limit}) {
			return false
		}
	}
	return true
}
