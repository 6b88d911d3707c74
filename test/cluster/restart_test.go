package cluster_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const group = "readers"

func (f *fixture) committed() int64 {
	f.t.Helper()
	offsets, err := f.client.FetchOffsets(f.ctx, group, topic)
	if err != nil || len(offsets) != 1 {
		f.t.Fatalf("the group's offsets are %+v, %v; want one", offsets, err)
	}
	return offsets[0].Offset
}

func TestRestartOfAllBrokersKeepsRecordsProducersAndOffsets(t *testing.T) {
	t.Parallel()
	for name, stopAll := range map[string]func(f *fixture){
		"SIGKILL": func(f *fixture) { f.Kill(f.IDs()...) },
		"SIGTERM": func(f *fixture) {
			for _, id := range f.IDs() {
				testkit.Must(f.t, f.Stop(f.ctx, id))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, cluster.Config{}, smallSegments)
			// One producer is many segments back, where only a checkpoint recalls it; the other is in the tail.
			early := f.appendSequenced(1, 0)
			f.fillSegments(10)
			var recent []int64
			for sequence := range int32(5) {
				recent = append(recent, f.appendSequenced(2, sequence))
			}
			testkit.Must(t, f.client.CommitOffsets(f.ctx, group, client.GroupOffset{Topic: topic, Offset: 17}))

			stopAll(f)
			testkit.Must(t, f.Restart(f.ctx, f.IDs()...))
			f.wantLog()
			if got := f.committed(); got != 17 {
				t.Errorf("the group's offset is %d, want 17", got)
			}
			f.wantRecognised(1, 0, early)
			for sequence, offset := range recent {
				f.wantRecognised(2, int32(sequence), offset)
			}
			_, err := f.API(f.leader()).Produce(f.ctx, sequenced(2, 6, "after a gap"))
			if errorCode(err) != millpondv1.ErrorCode_ERROR_CODE_OUT_OF_ORDER_SEQUENCE {
				t.Errorf("a sequence gap returned %v", err)
			}
			f.appendSequenced(2, 5)
			f.append(3)
			f.wantLog()
		})
	}
}

func TestStreamSurvivesTheDeathOfAllBrokers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.streamThrough(func() { testkit.Must(t, f.Restart(f.ctx, f.IDs()...)) })
	f.wantLog()
}

// runDoomedConsumer prints each offset that it reads and commits every hundredth.
// At the offset in its arguments it hangs, to be killed.
func runDoomedConsumer(ctx context.Context, args []string) error {
	last, err := strconv.ParseInt(args[0], 10, 64)
	if err != nil {
		return err
	}
	c, err := client.New(client.Config{Brokers: args[1:]})
	if err != nil {
		return err
	}
	for r, err := range c.Read(ctx, client.ReadConfig{Topic: topic, Group: group}) {
		if err != nil {
			return err
		}
		fmt.Println(r.Offset)
		if r.Offset == last {
			<-ctx.Done()
		}
		if next := r.Offset + 1; next%100 == 0 {
			if err := c.CommitOffsets(ctx, group, client.GroupOffset{Topic: topic, Offset: next}); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestKilledConsumerResumesFromItsLastCommit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(1000)
	consumeAndDie := func(first, last int) {
		t.Helper()
		consumer := spawn(t, exec.Command(os.Args[0], append([]string{"doomed-consumer", fmt.Sprint(last)}, f.Addrs()...)...))
		consumer.stdout.await(t, fmt.Sprintf(`(?m)^%d\n`, last))
		consumer.Kill()
		var want []string
		for offset := first; offset <= last; offset++ {
			want = append(want, fmt.Sprint(offset))
		}
		testkit.WantEqual(t, "the offsets read", strings.Fields(consumer.stdout.String()), want...)
	}

	consumeAndDie(0, 349)
	consumeAndDie(300, 620)
	description, err := f.client.DescribeGroup(f.ctx, group)
	testkit.Must(t, err)
	f.Kill(int(description.Coordinator))
	consumeAndDie(600, 999)
}
