package cluster_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestAHoldStopsRetentionTrimsAndDeletionUntilItIsReleased(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		topics := map[string]string{"by-time": "retention.ms=0", "by-size": "retention.bytes=0"}
		for name, setting := range topics {
			c.Create(name, 2, setting)
			c.hold(name)
			c.fill(name)
			c.expectRefusals(name)
		}
		c.awaitRetention()
		for name := range topics {
			c.expectWhole(name)
		}
		c.release()
		for name := range topics {
			c.awaitEmpty(name)
			testkit.Must(t, c.DeleteTopic(c.Ctx, name))
		}
	})
}

func TestAHoldStopsCompactionUntilItIsReleased(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1, eagerCompaction...)
		c.hold(topic)
		c.fill(topic)
		c.Create("witness", 1, eagerCompaction...)
		for range 2 {
			c.fill("witness")
			c.Eventually("compaction has run", func() bool { return len(c.Records("witness")) == 1 })
		}
		c.expectWhole(topic)
		c.release()
		c.Eventually("compaction has resumed", func() bool { return len(c.Records(topic)) == 1 })
	})
}

func TestPartitionsThatAreAddedLaterAreHeld(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1, "retention.ms=0")
		c.hold(topic)
		_, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: topic, Partitions: 3})
		testkit.Must(t, err)
		c.fill(topic)
		c.expectRefusals(topic)
		c.awaitRetention()
		c.expectWhole(topic)
		c.release()
		c.awaitEmpty(topic)
	})
}

func TestAHoldRunsOutAndRetentionResumes(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1, "retention.ms=0")
		until := time.Now().Add(time.Hour).Truncate(time.Millisecond)
		placed, err := c.AddHold(c.Ctx, client.HoldSpec{Name: hold, Topic: topic, Until: until})
		testkit.Must(t, err)
		if !placed.Until.Equal(until) || placed.State != client.HoldInForce {
			t.Fatalf("placed %+v", placed)
		}
		c.fill(topic)
		c.expectRefusals(topic)
		c.awaitRetention()
		c.expectWhole(topic)

		c.ahead.Store(int64(time.Hour))
		c.awaitEmpty(topic)
		if holds, err := c.ListHolds(c.Ctx); err != nil || len(holds) != 1 || holds[0].State != client.HoldRunOut {
			t.Fatalf("the holds are %+v (%v)", holds, err)
		}
		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
	})
}

func TestWhoAndWhenOutliveTheHoldItsTopicAndARestart(t *testing.T) {
	c := start(t, 1)
	created, began := c.Create(topic, 1), time.Now().Truncate(time.Millisecond)
	c.hold(topic)
	_, err := c.ReleaseHold(c.Ctx, client.HoldRelease{Name: hold, By: "counsel"})
	testkit.Must(t, err)
	ended := time.Now()
	testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
	c.Nodes[1].Stop()
	c.Nodes[1].Restart()

	holds, err := c.ListHolds(c.Ctx)
	testkit.Must(t, err)
	if len(holds) != 1 {
		t.Fatalf("the holds are %+v", holds)
	}
	h := holds[0]
	if h.Name != hold || h.Topic != topic || h.TopicID != created.ID || h.State != client.HoldReleased ||
		!strings.Contains(h.PlacedBy, "@") || !strings.HasSuffix(h.PlacedBy, " from 127.0.0.1") || h.ReleasedBy != "counsel from 127.0.0.1" ||
		h.Placed.Before(began) || h.Released.Before(h.Placed) || h.Released.After(ended) {
		t.Fatalf("the record is %+v, of a hold from %v to %v", h, began, ended)
	}
}

func TestALateCopyOfARequestNeitherRenewsAHoldNorReportsOne(t *testing.T) {
	c := start(t, 1)
	c.Create(topic, 1)
	add := func() error {
		_, err := rawcall.Do(c.Ctx, c.Client, "", pb.BrokerServiceClient.AddHold, &pb.AddHoldRequest{Name: hold, Topic: topic, RequestId: 7})
		return err
	}
	testkit.Must(t, add())
	testkit.Must(t, add())
	c.release()
	for range 2 { // the second time, the name is another topic's
		if err := add(); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "has ended") {
			t.Fatalf("the late copy got %v", err)
		}
		testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
		c.Create(topic, 1)
	}
}

func TestABadHoldIsRefusedWithItsCause(t *testing.T) {
	c := start(t, 1)
	c.Create(topic, 1)
	for says, spec := range map[string]client.HoldSpec{
		"1 to 255 bytes":     {Topic: topic},
		"control characters": {Name: "a\nb", Topic: topic},
		"at most 400 bytes":  {Name: hold, Topic: topic, By: strings.Repeat("x", 401)},
		`no topic "other"`:   {Name: hold, Topic: "other"},
		"which has passed":   {Name: hold, Topic: topic, Until: time.Now().Add(-time.Hour)},
		"1970-01-01":         {Name: hold, Topic: topic, Until: time.UnixMilli(0)},
		"the year 9999":      {Name: hold, Topic: topic, Until: time.Now().AddDate(9000, 0, 0)},
	} {
		if _, err := c.AddHold(c.Ctx, spec); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	if _, err := c.ReleaseHold(c.Ctx, client.HoldRelease{Name: hold}); !errors.Is(err, client.ErrUnknownHold) {
		t.Errorf("the release of no hold got %v", err)
	}
}
