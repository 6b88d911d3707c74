package cluster_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestMorePartitionsThanFileDescriptorsSurviveAKillAndARestart(t *testing.T) {
	const partitions = 300
	e := newEstate(t, cluster.Config{Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 256 && exec "$@"`, "sh"}, cmd.Args...)
	}}, nil)
	e.addTopic(client.TopicSpec{Name: "many", Partitions: partitions})
	producer := e.newProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	var rounds []string
	writeRound := func() {
		rounds = append(rounds, fmt.Sprint("round ", len(rounds)))
		for partition := range int32(partitions) {
			_, err := producer.Enqueue(e.ctx, client.Record{Topic: "many", Partition: partition, Value: []byte(rounds[len(rounds)-1])})
			testkit.Must(t, err)
		}
		testkit.Must(t, producer.Flush(e.ctx))
	}
	writeRound()
	e.Kill(1)
	writeRound()
	e.restart(1)
	if strings.Contains(e.LogTails(), "too many open files") {
		t.Error("a broker ran out of file descriptors")
	}
	e.Kill(2)
	writeRound()

	got := make([][]string, partitions)
	for r, err := range e.client.Read(e.ctx, client.ReadConfig{Topic: "many", StopAtEnd: true}) {
		testkit.Must(t, err)
		got[r.Partition] = append(got[r.Partition], string(r.Value))
	}
	for partition, values := range got {
		testkit.WantEqual(t, fmt.Sprint("partition ", partition), values, rounds...)
	}
}
