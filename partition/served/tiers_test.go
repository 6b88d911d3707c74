package served_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestATopicThatHasDataIsTieredAndReadsAsBefore(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 3, new(memstore.Store), small)
		tp, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "t"})
		testkit.Must(t, err)
		defer tp.Close()
		errAbort := errors.New("abort")
		testkit.WantError(t, tp.Transact(c.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(c.Ctx, record(-1))
			c.send(0, 600) // more objects than the roots take
			return errors.Join(err, errAbort)
		}), errAbort)
		before := c.Records(topic)
		query := client.OffsetQuery{Topic: topic, Time: before[300].AppendTime, Last: 500}
		sought, err := c.ListOffsets(c.Ctx, query)
		testkit.Must(t, err)

		c.Alter(topic, tiered, keepNothing)
		c.awaitAllRemote()
		described, err := c.DescribeTopic(c.Ctx, topic)
		testkit.Must(t, err)
		c.Nodes[described.Partitions[0].Leader].Stop()
		if after := c.Records(topic); fmt.Sprint(after) != fmt.Sprint(before) {
			t.Errorf("%d records read as %d others", len(before), len(after))
		}
		c.expectNumbers(c.kafkaValues(600), 0, 600)
		again, err := c.ListOffsets(c.Ctx, query)
		if testkit.Must(t, err); again[0].AtTime != sought[0].AtTime || again[0].AtLast != sought[0].AtLast {
			t.Errorf("the seeks gave %+v, and now give %+v", sought, again)
		}
	})
}

func TestKafkaListsTheOffsetsOfTheTiers(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, keepNothing)
		k := c.kafka()
		list := func() (offsets []int64) {
			for _, timestamp := range []int64{-2, -4, -5, -6} {
				request := kmsg.NewPtrListOffsetsRequest()
				request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}}}
				response, err := request.RequestWith(c.Ctx, k)
				testkit.Must(t, err)
				offsets = append(offsets, response.Topics[0].Partitions[0].Offset)
			}
			return offsets
		}
		testkit.WantEqual(t, "the earliest, earliest local, latest tiered and earliest pending offsets", list(), 0, 0, -1, 0)
		c.send(0, 5)
		c.awaitAllRemote()
		testkit.WantEqual(t, "those offsets", list(), 0, 5, 4, 5)
	})
}

func TestTheLibraryTheConsoleAndTheMetricsShowLocalAndRemoteBytes(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), small)
		size := func() client.PartitionSize {
			listed, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: topic, Sizes: true})
			testkit.Must(t, err)
			return listed[0].Size
		}
		c.send(0, 50)
		stored := size().TotalBytes
		c.Alter(topic, tiered, keepNothing)
		c.awaitAllRemote()
		c.Alter(topic, "local.retention.ms=1h")
		c.send(50, 55)
		if got, want := size(), (client.PartitionSize{TotalBytes: stored / 50 * 55, LocalBytes: stored / 10, RemoteBytes: stored, Known: true}); got != want || stored < 50*valueBytes {
			t.Errorf("the size is %+v, want %+v", got, want)
		}
		visitor := c.Nodes[1].Anonymous()
		visitor.Expect("/api/topic?name="+topic, http.StatusOK, fmt.Sprintf(`"localBytes":"%d","remoteBytes":"%d"`, stored/10, stored))
		visitor.Expect("/metrics", http.StatusOK, fmt.Sprintf("millpond_store_backlog_bytes %d\n", stored/10))
	})
}

func TestAWipedBrokerCopiesOnlyWhatIsLocal(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const records = 4000
		c := startTiered(t, 3, new(memstore.Store), tiered, keepNothing, "segment.bytes=65536")
		c.write(0, records)
		c.awaitAllRemote()
		described, err := c.DescribeTopic(c.Ctx, topic)
		testkit.Must(t, err)
		bytesOn := func(n *embedded.Node) (bytes int64) {
			files, _ := filepath.Glob(filepath.Join(n.Config.Dir, "*", described.ID+"-0", "*"))
			for _, file := range files {
				if info, err := os.Stat(file); err == nil {
					bytes += info.Size()
				}
			}
			return bytes
		}
		leader := described.Partitions[0].Leader
		c.Eventually("the leader's segments have gone", func() bool { return bytesOn(c.Nodes[leader]) < records*valueBytes/10 })
		wiped := c.Nodes[leader%3+1]
		wiped.Stop()
		wiped.Config.Dir = t.TempDir()
		wiped.Restart()
		testkit.Must(t, wiped.Ready(c.Ctx))
		c.AwaitHealth()
		if bytes := bytesOn(wiped); bytes == 0 || bytes > records*valueBytes/10 {
			t.Errorf("the new replica has %d bytes of %d", bytes, records*valueBytes)
		}
		c.Nodes[leader].Stop()
		c.expectNumbers(c.values(), 0, records)
	})
}

func TestAStalledStoreDelaysNoWriteAndNoLocalRead(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const hot, coldPartitions = "hot", 4
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.Create(hot, 1, tiered, "local.retention.ms=1h")
		c.createCold(coldPartitions)
		resume := c.stall()

		// Each consumer has one stream or session for both topics.
		ctx, cancel := context.WithCancel(c.Ctx)
		native, stopped := make(chan string), make(chan struct{})
		defer func() { cancel(); <-stopped }()
		go func() {
			defer close(stopped)
			for r, err := range c.Read(ctx, client.ReadConfig{Topics: []string{"cold", hot}}) {
				if err != nil {
					close(native)
					return
				}
				select {
				case native <- r.Topic:
				case <-ctx.Done():
				}
			}
		}()
		k := c.kafka(kgo.ConsumeTopics("cold", hot), kgo.FetchMaxWait(5*time.Second))
		for round := range 20 {
			began := time.Now()
			c.send(int64(round*10), int64(round*10+10))
			c.Send(client.Record{Topic: hot})
			if got, fetched := <-native, k.PollFetches(c.Ctx).Records(); got != hot || len(fetched) != 1 || fetched[0].Topic != hot {
				t.Fatalf("got %q and %v", got, fetched)
			}
			if took := time.Since(began); round > 0 && took > time.Second/4 {
				t.Fatalf("round %d took %v of virtual time", round, took)
			}
		}
		c.awaitProblem("the object store cannot be used", "bytes wait")
		c.Nodes[1].Anonymous().Expect("/metrics", http.StatusOK, "millpond_store_failing 1\n")
		c.expectNumbers(c.values(), 0, 200)

		resume()
		for got := 0; got < coldPartitions; got += k.PollFetches(c.Ctx).NumRecords() {
			testkit.Must(t, c.Ctx.Err())
		}
		for range coldPartitions {
			if got := <-native; got != "cold" {
				t.Fatalf("got a record of %q", got)
			}
		}
		c.awaitAllRemote()
		c.AwaitHealth()
	})
}

func TestNothingLeavesTheDisksThatAFullStoreHasNotTaken(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.AwaitHealth()
		// The object arrives, and the answer does not.
		c.store.Intercept(func(_ context.Context, op memstore.Op, name string, do func() error) error {
			if err := do(); op != memstore.Put || path.Ext(name) != ".records" {
				return err
			}
			return errStoreDown
		})
		c.send(0, 50)
		c.awaitProblem(`partition 0 of "orders"`, errStoreDown.Error())
		if o := c.offsets(); o.LocalStartOffset != 0 || o.RemoteEndOffset != 0 {
			t.Fatalf("the offsets are %+v", o)
		}
		unnamed := c.objects()
		c.store.Intercept(nil)
		c.awaitAllRemote()
		c.Eventually("the objects that no entry names have gone", func() bool { return !slices.Contains(c.objects(), unnamed[0]) })
		c.AwaitHealth()
		c.expectNumbers(c.values(), 0, 50)
	})
}

func TestALostObjectIsFoundByTheScrubAndIsAnErrorUntilItIsPutBack(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 80)
		c.awaitAllRemote()
		first, second := c.objects()[0], c.objects()[1]
		whole := c.store.Objects()[second.String()]
		damaged := slices.Clone(whole)
		damaged[100] ^= 1
		testkit.Must(t, c.store.Put(c.Ctx, second.String(), damaged))
		c.Nodes[1].Restart() // A new term begins a pass.
		c.awaitProblem(fmt.Sprintf(`offsets %d to %d of partition 0 of "orders"`, first.EndOffset, second.EndOffset-1), second.String())

		var read int64
		for _, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
			if err != nil {
				testkit.WantError(t, err, client.ErrDamaged, fmt.Sprintf("offsets %d to", first.EndOffset))
				break
			}
			read++
		}
		if read != first.EndOffset {
			t.Errorf("read %d records, and the damage is at %d", read, first.EndOffset)
		}
		testkit.Must(t, c.store.Put(c.Ctx, second.String(), whole))
		c.AwaitHealth()
		testkit.Retry(t, "the failure to be forgotten", func() error {
			for _, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func TestAMissingObjectIsFoundByAListingThoughTheScrubIsStuck(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 80)
		c.awaitAllRemote()
		missing := c.objects()[2].String()
		testkit.Must(t, c.store.Delete(c.Ctx, missing))
		c.Nodes[1].Stop()
		// The scrub cannot even ask for it until the folder has been listed, and gets past no other object.
		var listed atomic.Bool
		c.store.Intercept(func(_ context.Context, op memstore.Op, name string, do func() error) error {
			if _, ours := tier.ParseName(name); ours && (name != missing || !listed.Load()) {
				return errStoreDown
			}
			listed.CompareAndSwap(false, op == memstore.List)
			return do()
		})
		c.Nodes[1].Restart()
		c.awaitProblem("the object store has lost records", missing)
	})
}

func TestAnObjectThatIsLostWhileItsRecordsAreLocalIsStoredAgain(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small)
		c.send(0, 700)
		c.Eventually("the records are stored", func() bool { return c.offsets().RemoteEndOffset > 680 })
		c.awaitSweeps()
		testkit.Must(t, c.store.Delete(c.Ctx, c.objects()[5].String()))
		c.Alter(topic, keepNothing)
		c.awaitAllRemote()
		c.AwaitHealth()
		c.awaitSweeps()
		c.expectNumbers(c.values(), 0, 700)
	})
}

func TestObjectsGoWithRetentionTrimsAndTheTopicButNotWhileHeldOrProtected(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing, protected)
		c.send(0, 200)
		c.awaitAllRemote()
		expectStart := func(least, most int64) {
			t.Helper()
			c.Eventually("the objects before the start have gone", func() bool { return c.objects()[0].EndOffset > least })
			c.awaitSweeps()
			start := c.offsets().StartOffset
			if start < least || start > most {
				t.Fatalf("the log starts at %d, want %d to %d", start, least, most)
			}
			c.expectNumbers(c.values(), start, 200)
		}
		c.Trim(topic, 0, 40)
		expectStart(40, 40)

		_, err := c.AddHold(c.Ctx, client.HoldSpec{Name: "audit", Topic: topic})
		testkit.Must(t, err)
		c.Commit(group, topic, 100)
		c.Alter(topic, "retention.ms=0")
		c.expectStart(40)
		_, err = c.ReleaseHold(c.Ctx, client.HoldRelease{Name: "audit"})
		testkit.Must(t, err, c.DeleteTopic(c.Ctx, "witness"))
		expectStart(100, 100)

		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
		c.Eventually("the topic's objects have gone", func() bool { return len(c.objects()) == 0 })
	})
}

func TestAnUploadThatLandsLongAfterItsTopicHasGoneIsDeletedWithinADay(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, keepNothing)
		c.send(0, 1)
		c.awaitAllRemote()
		late := c.objects()[0]
		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
		for range 3 {
			c.awaitSweeps()
		}
		testkit.Must(t, c.store.Put(c.Ctx, late.String()))
		time.Sleep(storeDay)
		c.Eventually("the object has gone", func() bool { return len(c.objects()) == 0 })
	})
}

func TestTieredStorageIsTurnedOffOnlyWithConsentAndNeverMeetsCompaction(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 40)
		c.awaitAllRemote()
		alter := func(settings ...string) error {
			_, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: topic, Config: testkit.Settings(settings...)})
			return err
		}
		_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: "other", Config: testkit.Settings(tiered, "cleanup.policy=compact")})
		testkit.WantError(t, err, client.ErrInvalid, "a compacted topic stays on the brokers' disks")
		testkit.WantError(t, alter("cleanup.policy=compact,delete"), client.ErrInvalid, "a compacted topic stays on the brokers' disks")
		testkit.WantError(t, alter("remote.storage.enable="), client.ErrInvalid, "remote.log.delete.on.disable=true")

		c.Alter(topic, "remote.log.copy.disable=true")
		c.send(40, 80)
		c.awaitSweeps()
		c.expectNumbers(c.values(), 0, 80)

		c.Alter(topic, "remote.storage.enable=false", "remote.log.delete.on.disable=true")
		c.Eventually("the objects have gone", func() bool { return len(c.objects()) == 0 })
		c.expectNumbers(c.values(), 40, 80)
	})
}

func TestABrokerWithoutAStoreRefusesTieredStorage(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		_, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: topic, Config: testkit.Settings(tiered)})
		testkit.WantError(t, err, client.ErrInvalid, "--object-store")
	})
}

func TestBrokersThatDoNotShareTheirStoreStoreNothing(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		own := func(n *embedded.Node) { using(new(memstore.Store))(n) }
		c := tieredCluster{cluster: &cluster{embedded.NewCluster(t, 3, own)}}
		c.Create(topic, 1, tiered, small, keepNothing)
		c.send(0, 50)
		c.awaitProblem("has written nothing to memory: give every broker the same --object-store")
		c.expectStart(0)
		if o := c.offsets(); o.RemoteEndOffset != 0 {
			t.Errorf("the offsets are %+v", o)
		}
	})
}

func TestAnotherStoreThanTheClustersOwnTakesNoRecordsAndCallsNoneLost(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 50)
		c.awaitAllRemote()
		restartWith := func(store *memstore.Store) {
			c.Nodes[1].Stop()
			embedded.WithStore(store)(c.Nodes[1])
			c.Nodes[1].Restart()
		}
		mistyped := new(memstore.Store)
		restartWith(mistyped)
		c.send(50, 100)
		const cause = "is not the store that this cluster has been using"
		c.awaitProblem(cause)
		for _, err := range c.Connect(client.Config{Timeout: 2 * time.Second}).Read(c.Ctx, client.ReadConfig{Topic: topic}) {
			testkit.WantError(t, err, client.ErrUnavailable, cause)
		}
		if o := c.offsets(); o.LocalStartOffset != 50 || len(mistyped.Objects()) > 0 {
			t.Errorf("the offsets are %+v, and the other store has %d objects", o, len(mistyped.Objects()))
		}
		restartWith(c.store)
		c.awaitAllRemote()
		c.expectNumbers(c.values(), 0, 100)
	})
}

func TestACopyOfTheClusterAndAnotherClusterDeleteNothingOfOurs(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 50)
		c.awaitAllRemote()
		other := startTiered(t, 1, c.store, tiered, keepNothing)
		testkit.Must(t, other.DeleteTopic(other.Ctx, topic))
		other.awaitSweeps()

		c.Nodes[1].Stop()
		dir := t.TempDir()
		testkit.Must(t, os.CopyFS(dir, os.DirFS(c.Nodes[1].Config.Dir)))
		c.Nodes[1].Restart()
		twin := embedded.Start(t, broker.Config{Dir: dir}, using(c.store)).Connect(t, client.Config{})
		testkit.Must(t, twin.DeleteTopic(twin.Ctx, topic))
		c.awaitProblem("a copy of this cluster has used memory", "/contested")
		deletes := c.store.Requests(memstore.Delete)
		for range 3 {
			c.expectStart(0) // which takes several sweeps' time
		}
		if now := c.store.Requests(memstore.Delete); now != deletes {
			t.Errorf("%d objects were deleted", now-deletes)
		}
		c.expectNumbers(c.values(), 0, 50)
	})
}

func TestABackupHasTheRemoteRecordsAndARestoreTiersThemAgain(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startTiered(t, 1, new(memstore.Store), tiered, small, keepNothing)
		c.send(0, 100)
		c.awaitAllRemote()
		c.Trim(topic, 0, 7)
		url := t.TempDir()
		_, err := backup.Run(c.Ctx, c.Client, backup.RunConfig{To: url})
		testkit.Must(t, err)

		restored := tieredCluster{&cluster{embedded.NewCluster(t, 1, using(c.store))}, c.store}
		_, err = backup.Restore(c.Ctx, restored.Client, backup.RestoreConfig{From: url})
		testkit.Must(t, err)
		restored.awaitAllRemote()
		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
		c.awaitSweeps()
		restored.expectNumbers(restored.values(), 7, 100)
	})
}
