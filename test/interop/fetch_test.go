//go:build interop

package interop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
)

// tails starts Java, a librdkafka that fetches by topic id, and kcat, whose librdkafka may know neither ids nor leader epochs.
func (f *fixture) tails(topic, rack string) map[string]*child {
	return map[string]*child{
		"Java":       spawn(f.t, java(f.t, "Tail", f.bootstrap, topic, rack)),
		"librdkafka": spawn(f.t, python(f.t, "python/tail.py", f.bootstrap, topic, rack)),
		"kcat":       spawn(f.t, f.kcat("-C", "-t", topic, "-p", "0", "-u", "-E", "-X", "auto.offset.reset=earliest", "-X", "client.rack="+rack)),
	}
}

// wantValues waits for the last of the values, and requires that they are all that a tail has printed.
func wantValues(t *testing.T, tails map[string]*child, values []string) {
	t.Helper()
	for name, tail := range tails {
		tail.awaitOutput(t, values[len(values)-1])
		var got []string
		for _, line := range lines(tail.stdout.String()) {
			got = append(got, strings.Fields(line)[0])
		}
		wantLines(t, "read by "+name, got, values)
	}
}

func TestRunningConsumersReadAllOfATopicThatIsCreatedAgain(t *testing.T) {
	f := newFixture(t)
	f.createTopic("again", 1)
	before, after := numbered("old-%d", 0, 5), numbered("new-%d", 0, 10)
	f.produceValues("again", before)
	tails := f.tails("again", "none")
	wantValues(t, tails, before)

	// A consumer that saw the new topic empty would find its offset out of range, and so have it easy.
	signal := func(signal syscall.Signal) {
		for tail := range maps.Values(tails) {
			testkit.Must(t, syscall.Kill(tail.Pid(), signal))
		}
	}
	signal(syscall.SIGSTOP)
	testkit.Must(t, f.client.DeleteTopic(f.context(), "again"))
	f.createTopic("again", 1)
	f.produceValues("again", after)
	signal(syscall.SIGCONT)
	wantValues(t, tails, slices.Concat(before, after))
}

func TestConsumersReadFromTheFollowerInTheirRackAndOutliveIt(t *testing.T) {
	f := newFixtureInRacks(t, map[int]string{1: "rack1", 2: "rack2", 3: "rack3"})
	_, err := f.client.AlterConfig(f.context(), client.ConfigChange{
		Config: testkit.Settings("replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"),
	})
	testkit.Must(t, err)
	f.createTopic("near", 1)
	testkit.Must(t, f.WaitHealthy(f.context()))
	leader, err := f.Leader(f.context(), "near", 0)
	testkit.Must(t, err)
	follower, values := f.IDs(leader)[0], numbered("value-%02d", 0, 30)
	f.produceValues("near", values[:10])
	tails := f.tails("near", fmt.Sprint("rack", follower))
	wantValues(t, tails, values[:10])
	f.produceValues("near", values[10:20])
	wantValues(t, tails, values[:20])
	tails["Java"].awaitOutput(t, fmt.Sprint(values[19], " ", follower))

	f.Kill(follower)
	f.produceValues("near", values[20:])
	wantValues(t, tails, values)
	tails["Java"].awaitOutput(t, values[29]+" -1")
}

func TestTheOffsetsToolTakesEachFormOfTime(t *testing.T) {
	f := newFixture(t)
	f.createTopic("times", 1)
	var records []client.Record
	for _, ms := range []int64{1000, 2000, 5000, 3000} {
		records = append(records, client.Record{Topic: "times", EventTime: time.UnixMilli(ms)})
	}
	f.produce(records...)
	_, err := f.API(1).TrimPartition(f.context(), &millpondv1.TrimPartitionRequest{Topic: "times", BeforeOffset: 1})
	testkit.Must(t, err)
	// The tool prints nothing for a partition that has no such offset.
	got := run(t, java(t, "Offsets", f.bootstrap, "times",
		"latest", "earliest", "max-timestamp", "earliest-local", "latest-tiered", "earliest-pending-upload", "1500", "9000"))
	wantLines(t, "kafka-get-offsets", lines(got), []string{
		"latest", "times:0:4", "earliest", "times:0:1", "max-timestamp", "times:0:2", "earliest-local", "times:0:1",
		"latest-tiered", "earliest-pending-upload", "1500", "times:0:1", "9000",
	})
}
