//go:build interop

package interop

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

// apacheConfig is Kafka's defaults but for what one node needs, and for having
// topics created only on request and groups assigned at once, as Millpond does.
const apacheConfig = `
node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.consumer.assignment.interval.ms=0
group.consumer.assignor.offload.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=200
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
`

// startApacheKafka runs one node of the real thing until the test ends, and returns its address.
func startApacheKafka(t *testing.T) string {
	t.Helper()
	return startApacheKafkaWith(t, "")
}

// startApacheKafkaWith takes lines that add to those of apacheConfig, or replace them.
func startApacheKafkaWith(t *testing.T, more string) string {
	t.Helper()
	ports, dir := reservePorts(t, 2), tempDir(t)
	config := filepath.Join(dir, "server.properties")
	testkit.Must(t, os.WriteFile(config, fmt.Appendf(nil, apacheConfig+more, ports.Addr(0), ports.Addr(1), filepath.Join(dir, "data")), 0o600))
	run(t, java(t, "kafka.tools.StorageTool", "format", "--cluster-id", "bWlsbHBvbmQtaW50ZXJvcA", "--config", config))
	spawn(t, java(t, "kafka.Kafka", config)).await(t, "Kafka to listen", func() error {
		conn, err := net.Dial("tcp", ports.Addr(0))
		if err == nil {
			conn.Close()
		}
		return err
	})
	return ports.Addr(0)
}
