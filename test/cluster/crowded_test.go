package cluster_test

import (
	"crypto/tls"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestAnonymousCrowdDisplacesNoUserOfABrokerWithFewDescriptors(t *testing.T) {
	t.Parallel()
	const descriptors = "200" // 36 clients on each listener
	f := newFixture(t, cluster.Config{Brokers: 1, Secured: true, Kafka: true, NoProxies: true, Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", "ulimit -n " + descriptors + ` && exec "$@"`, "sh"}, cmd.Args...)
	}}, nil)
	reader, config := f.addUser("reader", "read", "--topic", topic), f.anonymousTLS()
	dial := func(address string) net.Conn {
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", address, config)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		testkit.Must(t, conn.SetDeadline(time.Now().Add(patience)))
		return conn
	}

	// Neither of these connects again if it is closed, as a client library would.
	stream, err := millpondv1.NewBrokerServiceClient(f.connect(1, config)).FetchStream(reader)
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&millpondv1.FetchStreamRequest{Subscribe: []*millpondv1.Subscription{
		{Id: 1, Fetch: &millpondv1.FetchRequest{Topic: topic}, CreditBytes: 1 << 20},
	}}))
	kafka := dial(f.KafkaAddrs()[0])
	askKafka(t, kafka, "\x00\x11"+kafkaHeader+"\x00\x05PLAIN") // SaslHandshake
	askKafka(t, kafka, "\x00reader\x00"+userPassword)
	wantServed := func() {
		t.Helper()
		askKafka(t, kafka, "\x00\x12"+kafkaHeader) // ApiVersions
		f.append(1)
		for next := int64(0); next < f.end(); {
			response, err := stream.Recv()
			testkit.Must(t, err)
			next = response.GetResult().GetNextOffset()
		}
	}
	wantServed()

	for range 120 {
		dial(f.Addr(1))
		dial(f.KafkaAddrs()[0])
	}
	wantServed()
	f.openClient()
	f.wantLog()
}
