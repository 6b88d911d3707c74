//go:build interop

package interop

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestConsumersFromLatestReadAddedPartitionsFromTheirStart(t *testing.T) {
	f := newFixture(t)
	for name, consumer := range map[string]func(name string) *exec.Cmd{
		"kcat": func(name string) *exec.Cmd {
			return f.kcat("-G", name, "-u", "-X", "auto.offset.reset=latest", "-X", "topic.metadata.refresh.interval.ms=500", name)
		},
		// The console consumer starts from latest unless it is told otherwise.
		"java": func(name string) *exec.Cmd {
			return f.tool(consumerTool, "--topic", name, "--group", name,
				"--command-property", "enable.auto.commit=false", "--command-property", "metadata.max.age.ms=500")
		},
	} {
		// grow returns the values that it wrote to the partitions that it added.
		grow := func(from, to int32) (added []string) {
			_, err := f.client.AlterTopic(f.context(), client.TopicChange{Name: name, Partitions: to})
			testkit.Must(t, err)
			added = slices.DeleteFunc(numbered(fmt.Sprint("of-", to, "-%d-end"), 0, 100), func(value string) bool {
				return client.PartitionForKey([]byte(value), int(to)) < from
			})
			f.produceValues(name, added)
			return added
		}
		f.createTopic(name, 1)
		f.produceValues(name, []string{"before the group"})

		// It reads nothing, and so commits nothing.
		first := spawn(t, consumer(name))
		first.await(t, "the consumer has its partition", func() error {
			if d, err := f.client.DescribeGroup(f.context(), name); err != nil || len(d.Partitions) == 0 || d.Partitions[0].Owner == "" {
				return fmt.Errorf("the group is %+v (%w)", d, err)
			}
			return nil
		})
		_ = first.Stop(f.context()) // A JVM that is told to stop exits with code 143.

		want := grow(1, 4)
		second := spawn(t, consumer(name))
		for _, value := range want {
			second.awaitOutput(t, value)
		}
		wantLines(t, name+", after it was stopped", sorted(lines(second.stdout.String())), sorted(want))
		for _, value := range grow(4, 8) {
			second.awaitOutput(t, value)
		}
		_ = second.Stop(f.context())
	}
}
