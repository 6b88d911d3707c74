//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// The broker is each client's only seed, leads all that it uses, and stays cut off. So a client that is held captive never ends.
func TestClientsLeaveABrokerThatIsCutOffFromItsPeers(t *testing.T) {
	programs := map[string]func(*testing.T, ...string) *exec.Cmd{
		"Java":       func(t *testing.T, args ...string) *exec.Cmd { return java(t, "Captive", args...) },
		"librdkafka": func(t *testing.T, args ...string) *exec.Cmd { return python(t, "python/captive.py", args...) },
	}
	for name, program := range programs {
		for _, topics := range [][]string{{"orders"}, {"orders", "single"}} {
			t.Run(fmt.Sprint(name, topics), func(t *testing.T) {
				f := &fixture{t: t, Cluster: cluster.New(t, cluster.Config{Kafka: true})}
				var err error
				f.client, err = client.New(client.Config{Brokers: f.Addrs()})
				testkit.Must(t, err)
				defer f.client.Close()
				// The second topic has its one replica on the broker, which goes on serving it.
				single, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: "single", ReplicationFactor: 1})
				testkit.Must(t, err)
				cut := single.Partitions[0].Leader
				topics[0] = f.topicLedBy(cut)
				seed := f.KafkaAddrs()[cut-1]

				input, feed, err := os.Pipe()
				testkit.Must(t, err)
				defer feed.Close()
				cmd := program(t, append([]string{seed, f.nameCoordinatedBy(cut)}, topics...)...)
				cmd.Stdin = input
				child := spawn(t, cmd)
				testkit.Must(t, input.Close())
				round := func(line string) {
					_, err := fmt.Fprintln(feed, line)
					testkit.Must(t, err)
					child.awaitOutput(t, line)
				}
				round("before")
				f.Isolate(int(cut))
				began := time.Now()
				round("during")
				t.Logf("every client had moved after %v", time.Since(began))
				// It takes 30 s for a request to time out, and 5 minutes for metadata to expire.
				if took := time.Since(began); took > 25*time.Second {
					t.Errorf("the clients waited for a timeout of their own: %v", took)
				}
			})
		}
	}
}

func (f *fixture) topicLedBy(id int32) string {
	for _, name := range numbered("orders-%d", 0, 10) {
		topic, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: name})
		testkit.Must(f.t, err)
		if p := topic.Partitions[0]; p.Leader == id && p.Replicas[0] == id {
			return name
		}
	}
	f.t.Fatalf("broker %d leads no new topic", id)
	return ""
}

func (f *fixture) nameCoordinatedBy(id int32) string {
	franz, err := kgo.NewClient(kgo.SeedBrokers(f.KafkaAddrs()...))
	testkit.Must(f.t, err)
	defer franz.Close()
	for name, found := range kadm.NewClient(franz).FindGroupCoordinators(f.context(), numbered("name-%d", 0, 100)...) {
		if found.NodeID == id {
			return name
		}
	}
	f.t.Fatalf("broker %d leads no coordinator", id)
	return ""
}
