package budget

import (
	"net"

	"golang.org/x/net/http2"
)

// writer is where a connection's writer is in its frames, which gRPC's buffer cuts anywhere.
type writer struct {
	behind writeBehind
	header [frameHeaderBytes]byte
	filled int
	frame  http2.FrameHeader
	left   int // of the payload
}

// Write repays before it writes, since p is a copy and gRPC has let go of the originals.
func (c *conn) Write(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	c.beginWrite(p)
	defer c.endWrite()
	// gRPC never waits for anything in the middle of a frame.
	if err := c.out.behind.write(p, c.out.left > 0 || c.out.filled > 0); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *conn) beginWrite(p []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing = true
	for out := &c.out; len(p) > 0; {
		if out.left > 0 {
			n := min(out.left, len(p))
			if call := c.calls[out.frame.StreamID]; call != nil && out.frame.Type == http2.FrameData {
				call.sent(p[:n]) // gRPC does not pad
			}
			out.left, p = out.left-n, p[n:]
			continue
		}
		n := copy(out.header[out.filled:], p)
		out.filled, p = out.filled+n, p[n:]
		if out.filled < frameHeaderBytes {
			return
		}
		out.frame = parseHeader(out.header[:])
		out.filled, out.left = 0, int(out.frame.Length)
		trailers := out.frame.Type == http2.FrameHeaders && out.frame.Flags.Has(http2.FlagHeadersEndStream)
		if call := c.calls[out.frame.StreamID]; call != nil && (trailers || out.frame.Type == http2.FrameRSTStream) {
			call.closeStream()
		}
	}
}

func (c *conn) endWrite() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing, c.controlBytes = false, 0
	c.wrote.Broadcast()
}
