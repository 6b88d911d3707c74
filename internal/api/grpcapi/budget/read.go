package budget

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"

	"golang.org/x/net/http2"
)

const (
	// gRPC queues up to 10,000 answers to pings, settings and refused calls for a client
	// that does not read. So reading stops after this much of them during one write.
	maxControlBytes = 32 << 10
	// frameCostBytes is about what gRPC keeps for a frame, besides its payload.
	frameCostBytes = 64
	// A request may take spareFrames frames, and one more for each frameCostBytes of its length.
	spareFrames  = 256
	settingBytes = 6
)

var errTooManyFrames = errors.New("a request came in too many small frames")

// reader is where a connection's reader is in its frames. Only that goroutine uses it.
type reader struct {
	ahead readAhead
	from  *bufio.Reader

	// frame is the last one begun. A CONTINUATION leaves endsStream as its HEADERS set it.
	frame      http2.FrameHeader
	endsStream bool
	// left is how much of the frame gRPC has yet to read, with its header.
	left int
	// For a DATA frame of an open call: skip bytes come first, then data bytes of messages, then padding.
	call       *call
	skip, data int
	// announced has the lengths of the requests that began in the frame.
	announced []int
	pauses    pauseLimit
}

// Read never passes the end of a frame, and before the next it pays for the requests that began in it.
func (c *conn) Read(p []byte) (n int, err error) {
	if c.in.left == 0 {
		err = c.nextFrame()
	}
	if err == nil {
		n, err = c.in.from.Read(p[:min(len(p), c.in.left)])
		c.in.left -= n
		c.sawData(p[:n])
	}
	return n, err
}

func (c *conn) nextFrame() error {
	in := &c.in
	if in.call != nil {
		in.call.payFor(in.announced, in.endsStream)
		in.call, in.announced = nil, nil
	}
	header, err := in.from.Peek(frameHeaderBytes)
	if err != nil {
		return err
	}
	in.frame = parseHeader(header)
	in.left = frameHeaderBytes + int(in.frame.Length)
	in.pauses.advance(in.left)
	if in.frame.Type == http2.FrameData || in.frame.Type == http2.FrameHeaders {
		in.endsStream = in.frame.Flags.Has(http2.FlagDataEndStream)
	}
	if in.frame.Type == http2.FrameData {
		err = c.beginData()
	} else {
		err = c.beginControl()
	}
	if err == nil && c.ctx.Err() != nil {
		return net.ErrClosed
	}
	return err
}

func (c *conn) beginData() error {
	in := &c.in
	in.skip, in.data = frameHeaderBytes, int(in.frame.Length)
	if in.frame.Flags.Has(http2.FlagDataPadded) && in.data > 0 {
		in.skip++
	}
	head, err := in.from.Peek(in.skip)
	if err != nil {
		return err
	}
	if in.skip > frameHeaderBytes {
		in.data = max(in.data-1-int(head[frameHeaderBytes]), 0)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.calls[in.frame.StreamID]
	if call == nil || call.closed || call.refusal != nil || call.ctx.Err() != nil {
		// gRPC would keep the data for as long as the stream lingers, and nobody will read it.
		if in.frame.StreamID != 0 {
			divert(head)
		}
		return nil
	}
	call.framesLeft--
	if call.incoming.left > 0 && call.framesLeft < 0 {
		return errTooManyFrames
	}
	in.call = call
	return nil
}

// sawData takes note of what gRPC has just read.
func (c *conn) sawData(data []byte) {
	in, call := &c.in, c.in.call
	if call == nil {
		return
	}
	skipped := min(in.skip, len(data))
	data = data[skipped:]
	data = data[:min(in.data, len(data))]
	in.skip, in.data = in.skip-skipped, in.data-len(data)
	if len(data) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	call.receiving.Advance(len(data))
	for len(data) > 0 {
		var began bool
		data, began, _ = call.incoming.next(data)
		if began {
			in.announced = append(in.announced, call.incoming.left)
			call.framesLeft = spareFrames + call.incoming.left/frameCostBytes
		}
	}
}

// beginControl leaves malformed frames to gRPC, unless they exceed the read buffer.
func (c *conn) beginControl() error {
	in := &c.in
	var payload []byte
	if in.frame.Type == http2.FrameSettings || in.frame.Type == http2.FrameWindowUpdate {
		frame, err := in.from.Peek(in.left)
		if err != nil {
			return err
		}
		payload = frame[frameHeaderBytes:]
	}
	if c.noteControl(in.frame, payload) {
		return nil
	}
	return c.wrote.Until(c.ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.controlBytes <= maxControlBytes
	})
}

// noteControl reports whether reading may go on.
func (c *conn) noteControl(frame http2.FrameHeader, payload []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch call := c.calls[frame.StreamID]; {
	case frame.Type == http2.FrameSettings:
		for ; len(payload) >= settingBytes; payload = payload[settingBytes:] {
			if http2.SettingID(binary.BigEndian.Uint16(payload)) == http2.SettingInitialWindowSize {
				c.initialWindow = int(uint31(payload[2:]))
			}
		}
		for _, call := range c.calls {
			call.changed.Broadcast()
		}
	case call == nil:
	case frame.Type == http2.FrameWindowUpdate && len(payload) == 4:
		call.window += int(uint31(payload))
		call.changed.Broadcast()
	case frame.Type == http2.FrameRSTStream:
		call.closeStream()
	}
	if c.writing {
		c.controlBytes += frameCostBytes + int(frame.Length)
	}
	return c.controlBytes <= maxControlBytes
}
