package cluster_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// kafkaHeader follows an API's key: version 0, a correlation id, no client id.
const kafkaHeader = "\x00\x00\x00\x00\x00\x01\xff\xff"

func askKafka(t *testing.T, conn net.Conn, request string) (response []byte) {
	t.Helper()
	_, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...))
	testkit.Must(t, err)
	var size uint32
	testkit.Must(t, binary.Read(conn, binary.BigEndian, &size))
	response = make([]byte, size)
	_, err = io.ReadFull(conn, response)
	testkit.Must(t, err)
	return response
}

func (f *fixture) dialKafka(id int) net.Conn {
	conn, err := net.DialTimeout("tcp", f.KafkaAddrs()[id-1], patience)
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	testkit.Must(f.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// After an orderly end, franz-go would fail its records and not try another broker.
func TestAKilledBrokerResetsANewKafkaConnection(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 1, Kafka: true, NoProxies: true}, nil)
	conn := f.dialKafka(1)
	askKafka(t, conn, "\x00\x12"+kafkaHeader) // ApiVersions
	f.Kill(1)
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection ended with %v", err)
	}
}

// After a refusal, franz-go would fail the transaction that it was looking for.
func TestFindCoordinatorWaitsForAnElection(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 3, Kafka: true, NoProxies: true}, nil)
	// findOther asks until a broker other than old is named. The connection's deadline bounds it.
	findOther := func(conn net.Conn, old int) int {
		for {
			began := time.Now()
			response := askKafka(t, conn, "\x00\x0a"+kafkaHeader+"\x00\x01g")[4:] // FindCoordinator, past the correlation id
			code, id := binary.BigEndian.Uint16(response), int(binary.BigEndian.Uint32(response[2:]))
			if code == 0 && id != old {
				return id
			} else if took := time.Since(began); code != 0 && old != 0 && took < time.Second {
				t.Fatalf("it was refused with code %d after only %v", code, took)
			}
		}
	}
	old := findOther(f.dialKafka(1), 0)
	survivor := f.dialKafka(f.IDs(old)[0])
	findOther(survivor, 0)
	f.Kill(old)
	findOther(survivor, old)
}
