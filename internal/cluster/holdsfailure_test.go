package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/internal/tools/offline"
)

func TestAHoldSurvivesALeaderChangeAndAFullRestart(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 3)
		leader := c.Create(topic, 1, "retention.ms=0").Partitions[0].Leader
		c.hold(topic)
		c.fill(topic)
		c.Nodes[leader].Stop()
		c.expectRefusals(topic)

		for _, n := range c.Nodes {
			n.Stop()
		}
		for _, n := range c.Nodes {
			n.Restart()
		}
		c.expectRefusals(topic)
		c.awaitRetention()
		c.expectWhole(topic)
		c.release()
		c.awaitEmpty(topic)
	})
}

func TestAHoldSurvivesRecoveryAndCanBeReleased(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1, "retention.ms=0")
		c.hold(topic)
		c.fill(topic)
		c.Nodes[1].Stop()
		_, err := offline.Recover(c.Nodes[1].Config.Dir)
		testkit.Must(t, err)
		c.Nodes[1].Restart()
		c.Driver = c.Nodes[1].Connect(t, client.Config{})
		c.expectRefusals(topic)
		c.awaitRetention()
		c.expectWhole(topic)
		c.release()
		c.awaitEmpty(topic)
	})
}

func TestRecoverySaysWhenItLosesAHold(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1)
		c.Nodes[1].Stop()
		path := filepath.Join(c.Nodes[1].Config.Dir, "metadata.db")
		lagging, err := os.ReadFile(path)
		testkit.Must(t, err)
		c.Nodes[1].Restart()
		c.hold(topic)
		c.fill(topic)
		c.Nodes[1].Stop()
		testkit.Must(t, os.WriteFile(path, lagging, 0o600))

		salvage, err := offline.Recover(c.Nodes[1].Config.Dir)
		testkit.Must(t, err)
		if !strings.Contains(salvage.Partitions[0].Loss, "holds is lost") {
			t.Fatalf("recovery reported %+v", salvage)
		}
		// A hold that nobody can list or release must not stay in the partition.
		c.Nodes[1].Restart()
		c.Driver = c.Nodes[1].Connect(t, client.Config{})
		_, err = c.TrimPartition(c.Ctx, topic, 0, 1)
		testkit.Must(t, err)
	})
}

func TestAddHoldWaitsForAPartitionThatHasNoMajority(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 3)
		created, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: topic, Partitions: 3, ReplicationFactor: 1})
		testkit.Must(t, err)
		c.fill(topic)
		down := created.Partitions[2].Replicas[0]
		c.Nodes[down].Stop()

		var returned atomic.Bool
		patient := make(chan error, 1)
		go func() {
			_, err := c.AddHold(c.Ctx, client.HoldSpec{Name: hold, Topic: topic})
			returned.Store(true)
			patient <- err
		}()
		// This outlasts a broker's own wait for a leader, so the patient call has been refused once too.
		_, err = c.Connect(client.Config{Timeout: 4 * time.Second}).AddHold(c.Ctx, client.HoldSpec{Name: hold, Topic: topic})
		if !errors.Is(err, client.ErrOutcomeUnknown) || returned.Load() {
			t.Fatalf("with a partition down, one call got %v, and the other has returned: %v", err, returned.Load())
		}
		c.Nodes[down].Restart()
		testkit.Must(t, <-patient)
		c.expectRefusals(topic)
		if holds, err := c.ListHolds(c.Ctx); err != nil || len(holds) != 1 {
			t.Fatalf("the retries left %+v (%v)", holds, err)
		}
	})
}

func TestNoLogStartMovesOnceAddHoldHasReturned(t *testing.T) {
	c := start(t, 3)
	racing, stop := context.WithCancel(c.Ctx)
	defer stop()
	var racers errgroup.Group
	defer func() {
		stop()
		testkit.Must(t, racers.Wait())
	}()
	// Retention comes once a second, so trims, which take the same path through the log, add to the chances.
	var rounds [3]atomic.Int64
	for i := range rounds {
		name, p := fmt.Sprint("raced-", i), c.Producer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
		c.Create(name, 1, "retention.ms=0")
		racers.Go(func() error {
			for ; racing.Err() == nil; rounds[i].Add(1) {
				if err := c.raceOnce(p, name, i > 0); err != nil {
					return err
				}
			}
			return nil
		})
	}
	c.awaitRetention()
	c.Eventually("every racer has run", func() bool { return min(rounds[0].Load(), rounds[1].Load(), rounds[2].Load()) > 0 })
	t.Log("rounds:", rounds[0].Load(), rounds[1].Load(), rounds[2].Load())
}

// raceOnce holds a topic that has something to remove, and fails if the log start moves before the release.
func (c *cluster) raceOnce(p *client.Producer, name string, trims bool) error {
	at, err := p.Send(c.Ctx, client.Record{Topic: name})
	if err != nil {
		return err
	}
	var trim errgroup.Group
	trim.Go(func() error {
		for trims {
			_, err := c.TrimPartition(c.Ctx, name, 0, at.Offset+1)
			if errors.Is(err, client.ErrHeld) && strings.Contains(err.Error(), name) {
				break
			} else if err != nil {
				return err
			}
			if at, err = p.Send(c.Ctx, client.Record{Topic: name}); err != nil {
				return err
			}
		}
		return nil
	})
	_, holdErr := c.AddHold(c.Ctx, client.HoldSpec{Name: name, Topic: name})
	before, beforeErr := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: name})
	trimErr := trim.Wait()
	_, sendErr := p.Send(c.Ctx, client.Record{Topic: name}) // follows in the log whatever was under way
	after, afterErr := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: name})
	if err := errors.Join(holdErr, beforeErr, trimErr, sendErr, afterErr); err != nil {
		return err
	}
	if after[0].StartOffset != before[0].StartOffset {
		return fmt.Errorf("the start of %s moved from %d to %d under a hold", name, before[0].StartOffset, after[0].StartOffset)
	}
	_, err = c.ReleaseHold(c.Ctx, client.HoldRelease{Name: name})
	return err
}
