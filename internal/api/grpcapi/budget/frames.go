package budget

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

// An HTTP/2 frame begins with   length:3 type:1 flags:1 stream:4
// The DATA frames of a stream carry messages, cut anywhere:   compressed:1 length:4 body
const (
	frameHeaderBytes = 9
	prefixBytes      = 5
)

func parseHeader(h []byte) http2.FrameHeader {
	return http2.FrameHeader{
		Length: binary.BigEndian.Uint32(h) >> 8, Type: http2.FrameType(h[3]), Flags: http2.Flags(h[4]), StreamID: uint31(h[5:]),
	}
}

func uint31(b []byte) uint32 { return binary.BigEndian.Uint32(b) &^ (1 << 31) }

// divert readdresses a DATA frame to a stream that no client can open. gRPC then
// drops it, but still gives its bytes back to the connection's window.
func divert(header []byte) { binary.BigEndian.PutUint32(header[5:], 2) }

// splitter finds the messages in one direction of a stream.
type splitter struct {
	prefix [prefixBytes]byte
	filled int
	left   int // of the body
}

// next consumes data up to the end of a prefix or a body. After a prefix, began is set and left is the body's length.
func (s *splitter) next(data []byte) (rest []byte, began, ended bool) {
	if s.left > 0 {
		n := min(s.left, len(data))
		s.left -= n
		return data[n:], false, s.left == 0
	}
	n := copy(s.prefix[s.filled:], data)
	s.filled += n
	if s.filled < prefixBytes {
		return nil, false, false
	}
	s.filled, s.left = 0, int(binary.BigEndian.Uint32(s.prefix[1:]))
	return data[n:], true, s.left == 0
}
