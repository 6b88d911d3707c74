package sim_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// produceAs writes one record to a topic's first partition, over plain gRPC.
func produceAs(t *testing.T, c *sim.Cluster, topic string, producerID int64, sequence int32) (offset int64, err error) {
	response, err := c.API(1).Produce(t.Context(), &api.ProduceRequest{
		Topic: topic, Records: []*api.Record{{Value: []byte("v")}}, Sequence: &api.Sequence{ProducerId: producerID, First: sequence},
	})
	return response.GetOffset(), err
}

func TestNewProducersWaitForABrokersRoomWhileKnownOnesGoOn(t *testing.T) {
	const limit = 40
	sim.Test(t, sim.Config{Brokers: 1, MaxProducers: limit}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		d.Create("crowded", 1)
		d.Create("quiet", 1)
		franz := c.Franz(kgo.MaxVersions(kversion.V3_6_0()))
		overKafka := func(producerID int64, sequence int32) (int64, error) {
			var builder batch.Builder
			builder.Add(batch.Record{TimeMs: time.Now().UnixMilli(), Value: []byte("v")})
			data := builder.Finish(batch.Options{Producer: batch.Producer{ID: producerID, Sequence: sequence}})
			response, err := franz.SeedBrokers()[0].Request(t.Context(), &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{
				{Topic: "crowded", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
			}})
			testkit.Must(t, err)
			answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
			return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
		}
		overGRPC := func(producerID int64, sequence int32) (int64, error) {
			return produceAs(t, c, "crowded", producerID, sequence)
		}
		want := func(offset int64) func(int64, error) {
			return func(got int64, err error) {
				t.Helper()
				if got != offset || err != nil {
					t.Fatalf("got offset %d and %v, want offset %d", got, err, offset)
				}
			}
		}
		want(0)(overGRPC(1, 0))
		want(1)(overKafka(2, 0))
		for id := int64(3); id <= limit; id++ {
			want(id - 1)(overGRPC(id, 0))
		}

		time.Sleep(14 * time.Minute)
		if _, err := overGRPC(100, 0); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "a new one must wait") {
			t.Fatalf("a new gRPC producer got %v", err)
		}
		if _, err := overKafka(101, 0); !kerr.IsRetriable(err) {
			t.Fatalf("a new Kafka producer got %v", err)
		}
		want(0)(overGRPC(1, 0))
		want(1)(overKafka(2, 0))
		want(limit)(overGRPC(1, 1))
		want(limit + 1)(overKafka(2, 1))
		want(0)(produceAs(t, c, "quiet", 100, 0))

		// Nothing is written to the partition, and still its old producers make way.
		time.Sleep(time.Minute + 2*time.Second)
		want(limit + 2)(overGRPC(100, 0))
		want(limit + 3)(overKafka(101, 0))
		want(limit)(overGRPC(1, 1))
	})
}

func TestNewProducersWaitForTheRoomOfABrokerThatOnlyFollows(t *testing.T) {
	const limit = 40
	sim.Test(t, sim.Config{Brokers: 3, MaxProducers: limit}, func(t *testing.T, c *sim.Cluster) {
		// The first topic's follower is to be the only broker that has the second too.
		d := c.Connect(client.Config{})
		var names []string
		var replicas [][]int32
		var first, second int
		for first == second {
			names = append(names, fmt.Sprint("topic", len(names)))
			topic, err := d.CreateTopic(t.Context(), client.TopicSpec{Name: names[len(replicas)], ReplicationFactor: 2})
			testkit.Must(t, err)
			added := topic.Partitions[0].Replicas
			if i := slices.IndexFunc(replicas, func(r []int32) bool { return slices.Contains(added, r[1]) && !slices.Contains(added, r[0]) }); i >= 0 {
				first, second = i, len(replicas)
			}
			replicas = append(replicas, added)
			if len(replicas) > 12 {
				t.Fatalf("no two of %v will do", replicas)
			}
		}
		for id := range int64(limit / 2) {
			for _, i := range []int{first, second} {
				_, err := produceAs(t, c, names[i], id+1, 0)
				testkit.Must(t, err)
			}
		}
		time.Sleep(3 * time.Second)
		_, err := produceAs(t, c, names[first], 100, 0)
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), fmt.Sprint("the partitions of broker ", replicas[first][1])) {
			t.Fatalf("a new producer got %v", err)
		}
		_, err = produceAs(t, c, names[first], 1, 1)
		testkit.Must(t, err)

		time.Sleep(15*time.Minute + 10*time.Second)
		_, err = produceAs(t, c, names[first], 100, 0)
		testkit.Must(t, err)
	})
}

func TestALargeStateIsSavedOnlyAfterWritesInProportionToIt(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 1}, func(t *testing.T, c *sim.Cluster) {
		topic := c.Connect(client.Config{}).Create("orders", 1)
		checkpoint := func() []byte {
			time.Sleep(time.Minute)
			dir := filepath.Join(c.Dir(1), "logs", topic.ID+"-0")
			names, err := c.Disk(1).ReadDir(dir)
			testkit.Must(t, err)
			for _, name := range names {
				if filepath.Ext(name) == ".ckpt" {
					data, err := vfs.ReadFile(c.Disk(1), filepath.Join(dir, name))
					testkit.Must(t, err)
					return data
				}
			}
			return nil
		}
		crowd := func(from, to int64) {
			const writers = 50
			var writing sync.WaitGroup
			for first := range int64(writers) {
				writing.Go(func() {
					for id := from + first; id < to; id += writers {
						if _, err := produceAs(t, c, "orders", id, 0); err != nil {
							t.Error(err)
						}
					}
				})
			}
			writing.Wait()
		}
		crowd(1, 3000)
		large := checkpoint()
		crowd(3000, 3010)
		if !bytes.Equal(checkpoint(), large) {
			t.Errorf("ten small batches had a checkpoint of %d bytes written again", len(large))
		}
		crowd(3010, 3400)
		if len(checkpoint()) <= len(large) {
			t.Error("no checkpoint followed 400 batches")
		}
	})
}

func TestACrashLeavesNoScratchFiles(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 1}, func(t *testing.T, c *sim.Cluster) {
		c.Kill(1)
		dir := filepath.Join(c.Dir(1), "scratch")
		testkit.Must(t, c.Disk(1).MkdirAll(dir), vfs.WriteFileAtomic(c.Disk(1), filepath.Join(dir, "keys"), []byte("left by a run")))
		testkit.Must(t, c.Restart(t.Context(), 1))
		testkit.Eventually(t, "the scratch directory is gone", func() bool {
			left, err := c.Disk(1).Exists(dir)
			return !left && err == nil
		})
	})
}
