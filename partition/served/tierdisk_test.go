package served_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestWritersOfATieredTopicWaitForRoomOnTheDisk(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		disk, store := faultfs.New(1, faultfs.SkipRealSync()), new(memstore.Store)
		c := tieredCluster{&cluster{embedded.NewCluster(t, 1, embedded.In(broker.Environment{FS: disk, Store: store, StorePace: storePace}))}, store}
		c.Ctx = testkit.ContextFor(t, 10*time.Minute)
		c.Create(topic, 1, tiered, small, keepNothing)
		fillFor := func(d time.Duration) {
			disk.SetFreeBytes(128 << 20)
			c.awaitProblem("full")
			freed := time.AfterFunc(d, func() { disk.SetFreeBytes(-1) })
			t.Cleanup(func() { freed.Stop() })
		}

		fillFor(5 * time.Second)
		c.send(0, 50)
		url := t.TempDir()
		_, err := backup.Run(c.Ctx, c.Client, backup.RunConfig{To: url})
		testkit.Must(t, err)
		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))

		fillFor(5 * time.Second)
		_, err = backup.Restore(c.Ctx, c.Client, backup.RestoreConfig{From: url, Topic: topic})
		testkit.Must(t, err)
		c.expectNumbers(c.values(), 0, 50)

		fillFor(time.Hour)
		producer, err := c.NewProducer(client.ProducerConfig{})
		testkit.Must(t, err)
		_, err = producer.Send(c.Ctx, record(50))
		if _ = producer.Close(c.Ctx); !errors.Is(err, client.ErrUnavailable) || !strings.Contains(err.Error(), "are full until records have moved to the object store") {
			t.Errorf("a write to a disk that stays full: %v", err)
		}
	})
}
