package served_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestTheTemporaryFilesOfKilledUploadsAreDeleted(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		root := t.TempDir()
		store, err := objectstore.Open(root)
		testkit.Must(t, err)
		c := tieredCluster{cluster: &cluster{embedded.NewCluster(t, 1, embedded.In(broker.Environment{Store: store, StorePace: storePace}))}}
		c.Create(topic, 1, tiered, keepNothing)
		c.send(0, 1)
		c.awaitAllRemote()
		objects, _ := filepath.Glob(filepath.Join(root, "*", "*", "0", "*.records"))
		left := filepath.Join(filepath.Dir(objects[0]), "."+strings.Repeat("A", 26)+".tmp")
		gone := func(path string) func() bool {
			return func() bool {
				_, err := os.Stat(path)
				return os.IsNotExist(err)
			}
		}
		testkit.Must(t, os.WriteFile(left, nil, 0o600))
		c.Nodes[1].Restart()
		c.Eventually("the next leader has deleted the file", gone(left))
		c.expectNumbers(c.values(), 0, 1)

		testkit.Must(t, os.WriteFile(left, nil, 0o600), c.DeleteTopic(c.Ctx, topic))
		c.Eventually("the topic's folder has gone", gone(filepath.Dir(filepath.Dir(left))))
	})
}

func TestObjectsGoWithinADayThoughTheirTopicNoLongerSaysThatItWasTiered(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, keepNothing)
		c.send(0, 1)
		c.awaitAllRemote()
		c.awaitSweeps()
		c.store.Intercept(func(_ context.Context, op memstore.Op, _ string, do func() error) error {
			if op == memstore.Delete {
				return errStoreDown
			}
			return do()
		})
		c.Alter(topic, "remote.storage.enable=", "remote.log.delete.on.disable=true")
		c.Eventually("the remote records are trimmed", func() bool { return c.offsets().StartOffset == 1 })
		c.Alter(topic, "remote.log.delete.on.disable=")
		time.Sleep(20 * storePace) // A sweep that is under way ends.
		c.store.Intercept(nil)
		time.Sleep(storeDay)
		c.Eventually("the object has gone", func() bool { return len(c.objects()) == 0 })
	})
}

func TestAGapThatCompactionLeftIsNoUploadThatIsDue(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), "cleanup.policy=compact", "max.compaction.lag.ms=1")
		for number := range int64(10) {
			c.Send(client.Record{Topic: topic, Key: []byte("k"), Value: value(number)})
		}
		c.Eventually("the topic is compacted", func() bool { return len(c.values()) == 1 })
		c.Alter(topic, "cleanup.policy=delete", tiered)
		time.Sleep(20 * storePace) // An upload that is due for six gets a warning.
		status, err := c.ClusterStatus(c.Ctx)
		if testkit.Must(t, err); strings.Contains(strings.Join(status.Warnings, "\n"), "uploads") {
			t.Errorf("the warnings are %q", status.Warnings)
		}
		c.Alter(topic, keepNothing)
		c.awaitAllRemote()
		c.expectNumbers(c.values(), 9, 10)
	})
}

func TestTheManifestIsPagedThoughBatchesAreLargerThanObjects(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small)
		for end := range int64(33) {
			c.Send(client.Record{Topic: topic, Value: make([]byte, 10_000)})
			c.Eventually("the batch is stored", func() bool { return c.offsets().RemoteEndOffset > end })
		}
		if !slices.ContainsFunc(c.objects(), func(name tier.Name) bool { return name.Page }) {
			t.Error("there is no page")
		}
	})
}

func TestTheScrubReportsAnObjectThatTheStoreCannotRead(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 80)
		c.awaitAllRemote()
		unreadable := c.objects()[2].String()
		c.store.Intercept(func(_ context.Context, _ memstore.Op, name string, do func() error) error {
			if name == unreadable {
				return fmt.Errorf("read %q: %w", name, syscall.EIO)
			}
			return do()
		})
		c.Nodes[1].Restart() // A new term begins a pass.
		c.awaitProblem("the object store has lost records", unreadable)
		c.store.Intercept(nil)
		c.AwaitHealth()
	})
}

func TestBackupsThatWaitForTheStoreDelayNoLocalRead(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const coldPartitions, backups = 8, 24
		c := startTiered(t, 1, new(memstore.Store))
		c.send(0, 1)
		c.createCold(coldPartitions)
		c.Nodes[1].Restart() // It has nothing of them in memory.
		resume := c.stall()
		var runs sync.WaitGroup
		defer runs.Wait()
		defer resume()
		for range backups {
			own, url := c.Nodes[1].Connect(t, client.Config{}), t.TempDir()
			runs.Go(func() {
				if _, err := backup.Run(c.Ctx, own.Client, backup.RunConfig{To: url}); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(3 * time.Second) // They all wait by now.
		began := time.Now()
		c.expectNumbers(c.values(), 0, 1)
		if took := time.Since(began); took > time.Second/4 {
			t.Errorf("the read took %v of virtual time", took)
		}
	})
}

func TestKafkaSeeksInTheStoreForManyPartitionsAtOnce(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const partitions, latency = 20, 100 * time.Millisecond
		c := startTiered(t, 1, new(memstore.Store))
		c.createCold(partitions)
		c.store.Intercept(func(_ context.Context, _ memstore.Op, _ string, do func() error) error {
			time.Sleep(latency)
			return do()
		})
		k, request := c.kafka(), kmsg.NewPtrListOffsetsRequest()
		request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: "cold"}}
		for p := range int32(partitions) {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: 1})
		}
		began := time.Now()
		response, err := request.RequestWith(c.Ctx, k)
		testkit.Must(t, err)
		if took, answers := time.Since(began), response.Topics[0].Partitions; took > 5*latency || len(answers) != partitions {
			t.Errorf("%d answers took %v of virtual time", len(answers), took)
		}
		for _, p := range response.Topics[0].Partitions {
			if p.ErrorCode != 0 || p.Offset != 0 {
				t.Errorf("got %+v", p)
			}
		}
	})
}

// createCold makes the topic "cold", with a record in each partition that is only in the store.
func (c tieredCluster) createCold(partitions int32) {
	c.T.Helper()
	c.Create("cold", partitions, tiered, keepNothing)
	for p := range partitions {
		c.Send(client.Record{Topic: "cold", Partition: p})
	}
	c.Eventually("the cold topic is in the store", func() bool {
		return !slices.ContainsFunc(c.Offsets("cold"), func(o client.PartitionOffsets) bool { return o.LocalStartOffset == 0 })
	})
}
