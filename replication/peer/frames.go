package peer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
)

// A frame is a message of Exchange behind its length, in four bytes, big-endian. A link has one stream,
// so it has no use for HTTP/2, which would cut a batch into pieces of 16 KiB, copy it twice at each
// end, and pass each message through two more goroutines. TCP's window is the flow control.
//
// The caller begins with framesPreface, and the other end repeats it. A broker of version 1 knows
// only gRPC, whose server speaks first, so the caller reads something else. It then calls again over gRPC.
const (
	// framesPreface is shorter than HTTP/2's, so that gRPC waits for more, and does not reset the connection.
	framesPreface = "frames/1\n"
	lengthBytes   = 4

	// maxMessageBytes fits the largest batch, with what is coalesced before it.
	maxMessageBytes = 32 << 20
	// maxHelloBytes bounds the first frame, which may come from anybody.
	maxHelloBytes = 1 << 20
	// Frames up to this size are decoded in the buffer that the connection keeps for reading.
	bufferedBytes = 64 << 10
	// keptBytes bounds the one that it keeps for writing.
	keptBytes = 256 << 10
)

var errNoFrames = errors.New("the other end does not speak in frames")

// frameWriter sends large fields by reference, with one writev for a frame.
type frameWriter struct {
	conn   io.Writer
	buffer []byte
}

func (w *frameWriter) write(m proto.Message) (err error) {
	e := encoder{small: w.buffer[:0]}
	e.frame(m)
	if cap(e.small) <= keptBytes {
		w.buffer = e.small
	}
	switch size := e.size() - lengthBytes; {
	case e.err != nil:
		return e.err
	case size > maxMessageBytes:
		return fmt.Errorf("a message has %d bytes, and the limit is %d", size, maxMessageBytes)
	case e.references == nil:
		_, err = w.conn.Write(e.small)
	default:
		pieces := e.pieces()
		_, err = pieces.WriteTo(w.conn)
	}
	return err
}

// frameReader reads a large frame into a buffer of its own, which the message's large fields then keep.
type frameReader struct {
	conn  *bufio.Reader
	limit uint32
}

func newFrameReader(conn io.Reader) frameReader {
	return frameReader{bufio.NewReaderSize(conn, bufferedBytes), maxHelloBytes}
}

// read takes an empty message.
func (r *frameReader) read(m proto.Message) error {
	length, err := r.next(lengthBytes)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(length)
	if size > r.limit {
		return fmt.Errorf("a frame has %d bytes, and the limit is %d", size, r.limit)
	}
	r.limit = maxMessageBytes
	if size <= bufferedBytes {
		data, err := r.next(int(size))
		if err != nil {
			return err
		}
		return decode(data, m)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r.conn, data); err != nil {
		return err
	}
	return rpccodec.UnmarshalOwned(data, m)
}

// next consumes bytes, which are valid until the next read.
func (r *frameReader) next(count int) ([]byte, error) {
	data, err := r.conn.Peek(count)
	if err == nil {
		_, err = r.conn.Discard(count)
	}
	return data, err
}

func (r *frameReader) expectPreface() error {
	// One byte first, since another protocol's greeting may be shorter.
	for _, count := range []int{1, len(framesPreface)} {
		if data, err := r.conn.Peek(count); err != nil {
			return err
		} else if string(data) != framesPreface[:count] {
			return errNoFrames
		}
	}
	_, err := r.conn.Discard(len(framesPreface))
	return err
}

// callerFrames is a callStream.
type callerFrames struct {
	in  frameReader
	out frameWriter
}

// openFrames fails with errNoFrames if the other end is of version 1.
func openFrames(conn net.Conn) (*callerFrames, error) {
	s := &callerFrames{in: newFrameReader(conn), out: frameWriter{conn: conn}}
	if _, err := io.WriteString(conn, framesPreface); err != nil {
		return nil, err
	}
	return s, s.in.expectPreface()
}

func (s *callerFrames) Send(request *peerpb.ExchangeRequest) error { return s.out.write(request) }

func (s *callerFrames) Recv() (*peerpb.ExchangeResponse, error) {
	response := new(peerpb.ExchangeResponse)
	if err := s.in.read(response); err != nil {
		return nil, err
	}
	switch end := response.GetStatus(); {
	case end == nil:
		return response, nil
	case codes.Code(end.GetCode()) == codes.OK:
		return nil, io.EOF
	default:
		return nil, status.Error(codes.Code(end.GetCode()), end.GetMessage())
	}
}
