package listen

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

type countedWrites struct {
	net.Conn
	count int
}

func (c *countedWrites) Write(p []byte) (int, error) {
	c.count++
	return c.Conn.Write(p)
}

func TestALargeWriteToABrokerArrivesWholeInFewSystemCalls(t *testing.T) {
	t.Parallel()
	store, socket := storeOf(certstest.New(t)), new(countedWrites)
	p := open(t, Config{Protocol: GRPC, Certs: store})
	conn := p.keep(DialPeer(t.Context(), func(ctx context.Context, address string) (_ net.Conn, err error) {
		socket.Conn, err = TCP(ctx, address)
		return socket, err
	}, p.Addr().String(), store))
	accepted := p.keep(p.Peers().Accept())
	for _, size := range []int{1, tlsRecordBytes + 1, 3*gatherBytes + 100, 1} {
		sent, got := make([]byte, size), make([]byte, size)
		must(rand.Read(sent))
		var reader sync.WaitGroup
		reader.Go(func() { must(io.ReadFull(accepted, got)) })
		socket.count = 0
		must(conn.Write(sent))
		reader.Wait()
		if !bytes.Equal(got, sent) || socket.count > size/gatherBytes+1 {
			t.Errorf("%d bytes took %d writes, or were changed", size, socket.count)
		}
	}
}
