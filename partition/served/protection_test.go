package served_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func (c *cluster) expectExpiring(want int64, settings ...string) {
	c.T.Helper()
	result, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: topic, Config: testkit.Settings(settings...), DryRun: true})
	if err != nil || result.RecordsExpiring != want {
		c.T.Fatalf("with %q, %d records would expire (%v), want %d", settings, result.RecordsExpiring, err, want)
	}
}

func TestRetentionKeepsWhatAnyProtectedGroupHasNotCommitted(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, "protect.groups=audit,billing")
		c.write(0, 100)
		c.Commit(group, topic, 80)
		c.Alter(topic, "retention.ms=0")
		c.expectStart(0) // audit has no offset
		c.expectExpiring(0, "retention.ms=0")
		c.expectExpiring(80, protected)
		c.expectExpiring(100, "protect.groups=")

		c.Commit("audit", topic, 30)
		_, err := c.SeekGroup(c.Ctx, group, client.GroupOffset{Topic: topic, Offset: 40})
		testkit.Must(t, err)
		c.Commit("audit", topic, 100)
		c.expectStart(40)

		if start, err := c.TrimPartition(c.Ctx, topic, 0, 50); err != nil || start != 50 {
			t.Fatalf("a trim reached %d (%v)", start, err)
		}
		c.Alter(topic, "protect.groups=")
		c.Eventually("retention takes the rest", func() bool { return c.Offsets(topic)[0].StartOffset == 100 })
	})
}

func TestAProtectedGroupCannotBeDeletedThroughEitherProtocol(t *testing.T) {
	c := start(t, 1)
	c.Create("other", 1)
	admin := kadm.NewClient(c.kafka())
	change := func(op kadm.IncrementalOp) {
		responses, err := admin.AlterTopicConfigs(c.Ctx, []kadm.AlterConfig{{Op: op, Name: "protect.groups", Value: new(group)}}, topic)
		testkit.Must(t, errors.Join(err, responses[0].Err))
	}
	change(kadm.AppendConfig)
	testkit.Must(t, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: topic, Offset: 0}, client.GroupOffset{Topic: "other", Offset: 0}))

	if err := c.DeleteGroup(c.Ctx, group); !errors.Is(err, client.ErrGroupProtected) || !strings.Contains(err.Error(), `topic "orders"`) {
		t.Errorf("the deletion got %v", err)
	}
	if _, err := admin.DeleteGroup(c.Ctx, group); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("Kafka's deletion got %v", err)
	}
	dropped, err := admin.DeleteOffsets(c.Ctx, group, kadm.TopicsSet{topic: {0: {}}, "other": {0: {}}})
	if err != nil || !errors.Is(dropped[topic][0], kerr.PolicyViolation) || dropped["other"][0] != nil {
		t.Errorf("the deletion of offsets got %v, %v", dropped, err)
	}
	committed, err := admin.CommitOffsets(c.Ctx, group, kadm.Offsets{topic: {0: {Topic: topic, At: -1}}})
	if err != nil || !errors.Is(committed.Error(), kerr.PolicyViolation) {
		t.Errorf("a negative commit got %v, %v", committed, err)
	}
	if offsets, err := c.FetchOffsets(c.Ctx, group); err != nil || len(offsets) != 1 || offsets[0].Topic != topic {
		t.Errorf("the group has %v (%v)", offsets, err)
	}

	change(kadm.SubtractConfig)
	testkit.Must(t, c.DeleteGroup(c.Ctx, group))
}

func TestAProtectedGroupExpiresOnlyOnceItIsNoLongerNamed(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, protected)
		c.write(0, 1)
		exists := func(name string) bool {
			names, err := c.ListGroups(c.Ctx)
			testkit.Must(t, err)
			return slices.Contains(names, name)
		}
		visit := func(name string) {
			g, err := c.JoinGroup(c.Ctx, client.GroupConfig{Group: name, Topics: []string{topic}, OffsetRetention: time.Millisecond, StopAtEnd: true})
			testkit.Must(t, err)
			testkit.Must(t, g.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }))
			testkit.Must(t, g.Close(c.Ctx))
		}
		visit(group)
		for range 2 { // so that the other's coordinator has swept too
			visit("unnamed")
			c.Eventually("the unprotected group expires", func() bool { return !exists("unnamed") })
		}
		if !exists(group) {
			t.Fatal("the protected group has expired")
		}
		c.Alter(topic, "protect.groups=")
		c.Eventually("the group expires", func() bool { return !exists(group) })
	})
}
