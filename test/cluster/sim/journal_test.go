package sim_test

import (
	"bytes"
	"path/filepath"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/test/cluster/internal/damage"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

const (
	lastValue    = "the last acknowledged value"
	lostTailLine = "the log's tail is damaged or torn"
)

// journalled is a cluster whose brokers have started their journals, and a topic of one partition.
type journalled struct {
	*sim.Cluster
	t       *testing.T
	driver  *embedded.Driver
	records int
}

func newJournalled(t *testing.T, c *sim.Cluster) *journalled {
	j := &journalled{Cluster: c, t: t, driver: c.Connect(client.Config{})}
	j.driver.Create("orders", 1)
	j.driver.AwaitHealth()
	producer := j.driver.Producer(client.ProducerConfig{})
	for _, id := range c.IDs() {
		for path := ""; path == ""; j.records++ {
			_, err := producer.Send(testkit.Context(t), client.Record{Topic: "orders", Value: []byte("filler")})
			testkit.Must(t, err)
			if j.records > 1000 {
				t.Fatalf("broker %d does not use its journal", id)
			}
			path, _ = j.find(id, "journal", "[01]", "filler")
		}
	}
	return j
}

func (j *journalled) sendLast() {
	j.driver.Send(client.Record{Topic: "orders", Value: []byte(lastValue)})
	j.records++
}

// find returns where some text is in a broker's files.
func (j *journalled) find(id int, dir, pattern, text string) (path string, offset int64) {
	for _, path := range damage.Files(j.Disk(id), filepath.Join(j.Dir(id), dir), pattern) {
		data, err := vfs.ReadFile(j.Disk(id), path)
		testkit.Must(j.t, err)
		if at := bytes.Index(data, []byte(text)); at >= 0 {
			return path, int64(at)
		}
	}
	return "", 0
}

// cutPower cuts it so that the last value does not reach the segments.
func (j *journalled) cutPower(ids ...int) {
	testkit.Must(j.t, j.PowerCut(ids...))
	for _, id := range ids {
		if path, offset := j.find(id, "logs", "*.log", lastValue); path != "" {
			file, err := j.Disk(id).Open(path, vfs.ReadWrite)
			testkit.Must(j.t, err)
			testkit.Must(j.t, file.Truncate(offset), file.Close())
		}
	}
}

func (j *journalled) wantAll() {
	j.t.Helper()
	if got := j.driver.Records("orders"); len(got) != j.records || string(got[len(got)-1].Value) != lastValue {
		j.t.Fatalf("the topic has %d of %d records", len(got), j.records)
	}
}

func TestAPowerCutOfAllBrokersLosesNothingThatOnlyTheirJournalsHave(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		j := newJournalled(t, c)
		j.sendLast()
		j.driver.AwaitHealth()
		j.cutPower(c.IDs()...)
		testkit.Must(t, c.Restart(testkit.Context(t), c.IDs()...))
		j.wantAll()
		for _, id := range c.IDs() {
			identity, err := vfs.ReadFile(c.Disk(id), filepath.Join(c.Dir(id), "node.json"))
			if lost := c.Trace().Count(id, lostTailLine); lost > 0 || !bytes.Contains(identity, []byte(`"needs_journal": true`)) {
				t.Errorf("broker %d has %d lost tails and the identity %s, %v", id, lost, identity, err)
			}
		}
	})
}

func TestABrokerWithADamagedJournalElectsNobodyWhoLacksWhatItHeld(t *testing.T) {
	for name, spoil := range map[string]func(j *journalled, id int) error{
		"a flipped bit": func(j *journalled, id int) error {
			path, offset := j.find(id, "journal", "[01]", lastValue)
			_, err := j.FlipBit(id, path, offset, 0)
			return err
		},
		"no journal": func(j *journalled, id int) error { return j.Disk(id).RemoveAll(filepath.Join(j.Dir(id), "journal")) },
	} {
		t.Run(name, func(t *testing.T) {
			sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
				j, ctx := newJournalled(t, c), testkit.Context(t)
				leader := c.Leader("orders", 0)
				damaged, behind := c.IDs(leader)[0], c.IDs(leader)[1]
				c.Kill(behind)
				j.sendLast()
				j.cutPower(leader, damaged)
				testkit.Must(t, spoil(j, damaged))

				c.Launch(damaged)
				c.Launch(behind)
				if _, err := j.driver.Producer(client.ProducerConfig{}).Send(testkit.ContextFor(t, 5*time.Second), client.Record{Topic: "orders"}); err == nil {
					t.Fatal("two brokers went on without an acknowledged record")
				}
				testkit.Must(t, c.Restart(ctx, leader), c.WaitHealthy(ctx))
				if got := j.driver.Records("orders"); len(got) < j.records || string(got[j.records-1].Value) != lastValue {
					t.Fatalf("the topic has %d of %d records", len(got), j.records)
				}
			})
		})
	}
}

func TestALoneBrokerGoesOnWithoutAnEmptyJournalAndSaysSo(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 1}, func(t *testing.T, c *sim.Cluster) {
		j, ctx := newJournalled(t, c), testkit.Context(t)
		j.sendLast()
		testkit.Must(t, c.Stop(ctx, 1), c.Disk(1).RemoveAll(filepath.Join(c.Dir(1), "journal")), c.Restart(ctx, 1), c.WaitHealthy(ctx))
		j.wantAll()
		if c.Trace().Count(1, "the journal has a fault") == 0 {
			t.Error("the broker did not miss its journal")
		}
		if c.Trace().Count(1, "the replica has no peers") == 0 || c.Trace().Count(1, "the peers show") > 0 {
			t.Error("the broker did not say that it may have lost entries")
		}
	})
}

func TestADirectoryGetsTheNewFormatWithoutWaitingForAJournal(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		for _, id := range c.IDs() {
			testkit.Eventually(t, "node.json has format 2", func() bool {
				identity, _ := vfs.ReadFile(c.Disk(id), filepath.Join(c.Dir(id), "node.json"))
				return bytes.Contains(identity, []byte(`"format": 2`)) && !bytes.Contains(identity, []byte("needs_journal"))
			})
		}
	})
}

func TestAnIdleReplicaPresumesALossOnlyOnce(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		newJournalled(t, c)
		ctx, follower := testkit.Context(t), c.IDs(c.Leader("orders", 0))[0]
		c.Kill(follower)
		testkit.Must(t, c.Disk(follower).RemoveAll(filepath.Join(c.Dir(follower), "journal")), c.Restart(ctx, follower), c.WaitHealthy(ctx))
		presumed := c.Trace().Count(follower, lostTailLine)
		c.Kill(follower)
		testkit.Must(t, c.Restart(ctx, follower), c.WaitHealthy(ctx))
		if all := c.Trace().Count(follower, lostTailLine); presumed == 0 || all != presumed {
			t.Errorf("the first start found %d lost tails, and the second %d", presumed, all-presumed)
		}
	})
}
