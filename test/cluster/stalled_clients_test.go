package cluster_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	stalledClients = 1000
	// largeBytes is the size of the requests that stalled clients begin, and of the responses that they ask for.
	largeBytes = 1 << 20
	frameBytes = 16 << 10
)

// A script is what a stalled client sends. It never reads.
type script struct {
	bytes.Buffer
	framer *http2.Framer
}

// greeting opens HTTP/2 with a window of so many bytes. Writes to a buffer cannot fail.
func greeting(windowBytes uint32) *script {
	s := new(script)
	s.framer = http2.NewFramer(s, nil)
	s.WriteString(http2.ClientPreface)
	_ = s.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: windowBytes})
	_ = s.framer.WriteWindowUpdate(0, windowBytes)
	return s
}

// call announces a request of length bytes, and sends body.
func (s *script) call(method string, length int, body []byte, end bool) []byte {
	var headers bytes.Buffer
	encoder := hpack.NewEncoder(&headers)
	for _, h := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":authority", "broker"}, {":path", method}, {"content-type", "application/grpc"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: h[0], Value: h[1]})
	}
	_ = s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: headers.Bytes(), EndHeaders: true})
	for frame := range slices.Chunk(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(length)), body...), frameBytes) {
		_ = s.framer.WriteData(1, false, frame)
	}
	if end {
		_ = s.framer.WriteData(1, true, nil)
	}
	return s.Bytes()
}

// stalledScripts returns one script for each kind of client. The fetches are of a topic with several large batches.
func stalledScripts(tb testing.TB, topic string) [][]byte {
	fetch := &millpondv1.FetchRequest{Topic: topic, MaxBytes: largeBytes, Encoding: millpondv1.Encoding_ENCODING_BATCHES}
	once, err := proto.Marshal(fetch)
	testkit.Must(tb, err)
	always, err := proto.Marshal(&millpondv1.FetchStreamRequest{Subscribe: []*millpondv1.Subscription{{Id: 1, Fetch: fetch, CreditBytes: 1 << 40}}})
	testkit.Must(tb, err)
	const narrow, wide = 64 << 10, 1 << 30
	return [][]byte{
		nil,
		greeting(narrow).Bytes(),
		greeting(narrow).call(millpondv1.BrokerService_ProduceStream_FullMethodName, largeBytes, make([]byte, largeBytes/2), false),
		greeting(narrow).call(millpondv1.BrokerService_Fetch_FullMethodName, len(once), once, true),
		greeting(wide).call(millpondv1.BrokerService_FetchStream_FullMethodName, len(always), always, false),
	}
}

// stall connects stalledClients, which take the scripts in turn, and returns what hangs them all up.
// Go raises the soft limit on open files to the hard one, in the test and in the broker.
func stall(tb testing.TB, address string, scripts [][]byte) (hangUp func()) {
	var conns []net.Conn
	written := make(chan error, stalledClients)
	hangUp = func() {
		for _, conn := range conns {
			conn.Close()
			<-written
		}
		conns = nil
	}
	tb.Cleanup(hangUp)
	for i := range stalledClients {
		conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(tb.Context(), "tcp", address)
		testkit.Must(tb, err)
		conns = append(conns, conn)
		go func() {
			_, err := io.Copy(conn, bytes.NewReader(scripts[i%len(scripts)]))
			written <- err // the broker may close it at any time
		}()
		// Small buffers keep the test's own sockets from taking gigabytes.
		socket := conn.(*net.TCPConn)
		testkit.Must(tb, errors.Join(socket.SetReadBuffer(32<<10), socket.SetWriteBuffer(32<<10)))
	}
	return hangUp
}
