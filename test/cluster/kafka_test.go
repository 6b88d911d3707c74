package cluster_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

// kafkaHeader follows an API's key: version 0, a correlation id, no client id.
const kafkaHeader = "\x00\x00\x00\x00\x00\x01\xff\xff"

func askKafka(t *testing.T, conn net.Conn, request string) {
	t.Helper()
	_, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...))
	check(t, err)
	var size uint32
	check(t, binary.Read(conn, binary.BigEndian, &size))
	_, err = io.CopyN(io.Discard, conn, int64(size))
	check(t, err)
}

// After an orderly end, franz-go would fail its records and not try another broker.
func TestAKilledBrokerResetsANewKafkaConnection(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 1, Kafka: true, NoProxies: true}, nil)
	conn, err := net.DialTimeout("tcp", f.KafkaAddrs()[0], patience)
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	askKafka(t, conn, "\x00\x12"+kafkaHeader) // ApiVersions
	f.Kill(1)
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection ended with %v", err)
	}
}
