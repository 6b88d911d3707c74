//go:build upgrade

package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// round does each kind of administration while the given broker leads the metadata. Each version's command asks a
// broker of the other version, so one forwards to a leader that is unlike it.
func (r *rollout) round(t *testing.T, leader int) {
	r.rounds++
	step(t, fmt.Sprintf("led by %d", leader), func(t *testing.T) {
		testkit.Retry(t, "the leader of the metadata", func() error { return r.checkLeader(leader) })
		var tasks sync.WaitGroup
		for name, program := range map[string]string{"old": oldProgram("client"), "new": r.newClient} {
			asked := r.unlike(name == "new")
			c := command{program, r.Addr(asked)}
			topic := fmt.Sprintf("%s-%d", name, r.rounds)
			tasks.Go(func() {
				t.Run(name+" client/administer", func(t *testing.T) {
					administer(t, c, topic)
					r.widen(t, c, asked, topic)
				})
			})
			tasks.Go(func() { t.Run(name+" client/compact", func(t *testing.T) { compact(t, c, topic+"-table") }) })
		}
		tasks.Go(func() { t.Run("groups", r.useGroups) })
		tasks.Go(func() { t.Run("pause", r.tryPause) })
		tasks.Go(func() { t.Run("defaults", r.tryDefaults) })
		tasks.Go(func() { t.Run("rewind", r.rewindOverKafka) })
		tasks.Wait()
		r.wantAgreement(t)
	})
}

func (r *rollout) checkLeader(leader int) error {
	for _, id := range r.Running() {
		status, err := r.API(id).ClusterStatus(r.ctx, &api.ClusterStatusRequest{})
		if err != nil {
			return err
		}
		if got := int(status.GetMetadataLeader()); got != leader {
			return fmt.Errorf("broker %d says that %d leads the metadata, want %d", id, got, leader)
		}
	}
	return nil
}

func administer(t *testing.T, c command, topic string) {
	c.run(t, "topic create %s -p 2 -r 2", topic)
	c.feed(t, "a\nb\nc\nd\n", "produce %s -p 1", topic)
	testkit.WantEqual(t, "the group's records", c.run(t, "consume %s -g %[1]s -e", topic), "a", "b", "c", "d")
	c.run(t, "topic alter %s -p 3 --yes", topic)
	c.run(t, "topic alter %s -r 1 --yes", topic)
	c.run(t, "topic alter %s -r 2 --yes", topic)
	c.feed(t, "e\n", "produce %s -p 2", topic)
	testkit.WantEqual(t, "the group's new records", c.run(t, "consume %s -g %[1]s -e", topic), "e")
	c.run(t, "group seek %s --topic %[1]s -p 1 --to 3 --yes", topic)
	testkit.WantEqual(t, "the records after a seek", c.run(t, "consume %s -g %[1]s -e", topic), "d")

	c.run(t, "hold add case --topic %s", topic)
	c.wantRefusal(t, "hold", "topic trim %s -p 1 --before 2 --yes", topic)
	c.run(t, "hold release case --topic %s --yes", topic)
	c.wantRefusal(t, "--yes", "topic trim %s -p 1 --before 2", topic)
	c.run(t, "topic trim %s -p 1 --before 2 --yes", topic)
	testkit.WantEqual(t, "the records after a trim", c.run(t, "consume %s -p 1 -e", topic), "c", "d")
}

// widen asks for three replicas. While a broker is down, the release begins a copy that waits for
// it, and this version refuses. A command may turn to any broker, so that is asked of one directly.
func (r *rollout) widen(t *testing.T, c command, asked int, topic string) {
	if len(r.Running()) == 3 {
		c.run(t, "topic alter %s -r 3 --yes --no-wait", topic)
		return
	}
	_, err := r.API(asked).AlterTopic(r.ctx, &api.AlterTopicRequest{Name: topic, ReplicationFactor: 3})
	if !r.upgraded[asked] {
		testkit.Must(t, err)
	} else if err == nil || !strings.Contains(err.Error(), "which is down") {
		t.Fatalf("broker %d answers %v, want a refusal for the broker that is down", asked, err)
	}
}

// widenAll makes up for the refusals, so that every topic can do without a broker.
func (r *rollout) widenAll(t *testing.T) {
	for round := 1; round <= r.rounds; round++ {
		for _, name := range []string{"old", "new"} {
			_, err := r.client.AlterTopic(r.ctx, client.TopicChange{Name: fmt.Sprintf("%s-%d", name, round), ReplicationFactor: 3})
			testkit.Must(t, err)
		}
	}
}

// compact uses as many partitions as brokers, so that leaders of both versions do it.
func compact(t *testing.T, c command, topic string) {
	c.run(t, "topic create %s -p 3 -c cleanup.policy=compact -c max.compaction.lag.ms=1", topic)
	for partition := range 3 {
		c.feed(t, "k:stale\nk:latest\n", "produce %s -K : -p %d", topic, partition)
	}
	testkit.Retry(t, "the compaction", func() error {
		if got := c.run(t, "consume %s -e", topic); !slices.Equal(got, []string{"latest", "latest", "latest"}) {
			return fmt.Errorf("the topic holds %q", got)
		}
		return nil
	})
}

// tryPause sets what a leader of the release would ignore.
func (r *rollout) tryPause(t *testing.T) {
	paused := testkit.Settings("cleanup.paused=true")
	if !r.mixed() {
		_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: "paused", Config: paused})
		testkit.Must(t, err)
		return
	}
	for _, id := range r.Running() {
		testkit.Retry(t, "a refusal of the pause", func() error {
			_, err := r.API(id).CreateTopic(r.ctx, &api.CreateTopicRequest{Name: "paused", Config: paused})
			if err == nil {
				t.Fatalf("broker %d has paused a topic beside a broker of the release", id)
			} else if strings.Contains(err.Error(), "cleanup.paused") {
				return nil
			}
			return err
		})
	}
}

// tryDefaults sets what a broker of the release could not apply.
func (r *rollout) tryDefaults(t *testing.T) {
	request := &api.AlterConfigRequest{Config: testkit.Settings("log.roll.ms=2d")}
	for _, id := range r.Running() {
		testkit.Retry(t, "an answer about the cluster's defaults", func() error {
			_, err := r.API(id).AlterConfig(r.ctx, request)
			switch {
			case !r.mixed():
				return err
			case err == nil:
				t.Fatalf("broker %d has set a default beside a broker of the release", id)
			case strings.Contains(err.Error(), "upgrade it first") || strings.Contains(err.Error(), "unknown method"):
				return nil
			}
			return err
		})
	}
}

// rewindOverKafka moves a protected group back, which the new level notes in the coordinator's log.
func (r *rollout) rewindOverKafka(t *testing.T) {
	name := fmt.Sprint("rewound-", r.rounds)
	_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: name, Config: testkit.Settings("protect.groups=" + name)})
	testkit.Must(t, err)
	franz, err := kgo.NewClient(kgo.SeedBrokers(r.KafkaAddrs()...), kgo.AlwaysRetryEOF(), embedded.OffsetsByName())
	testkit.Must(t, err)
	defer franz.Close()
	for _, offset := range []int64{1, 0} {
		testkit.Retry(t, "a commit", func() error {
			request := &kmsg.OffsetCommitRequest{Group: name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
				{Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}},
			}}
			response, err := request.RequestWith(r.ctx, franz)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
		})
	}
}

// groupOn returns the name of a group that a coordinator holds.
func groupOn(coordinator int32, prefix string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, "-", i); coordstate.Of(name, metadata.CoordinatorCount) == coordinator {
			return name
		}
	}
}

func sharedTopic(round int) string { return fmt.Sprint("shared-", round) }

// useGroups has a group of each protocol, on each coordinator, join, commit and leave. Then their topic grows.
func (r *rollout) useGroups(t *testing.T) {
	topic := sharedTopic(r.rounds)
	_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: topic})
	testkit.Must(t, err)
	command{r.newClient, r.Addr(r.Running()[0])}.feed(t, "a\n", "produce %s", topic)
	testkit.Retry(t, "each running broker leads a coordinator", r.checkCoordinators)

	errs := make([]error, metadata.CoordinatorCount)
	var members sync.WaitGroup
	for i := range int32(metadata.CoordinatorCount) {
		members.Go(func() {
			errs[i] = errors.Join(r.readAsGroup(groupOn(i, topic), topic), r.readAsKafkaGroup(groupOn(i, "kafka-"+topic), topic))
		})
	}
	members.Wait()
	testkit.Must(t, errs...)

	_, err = r.client.AlterTopic(r.ctx, client.TopicChange{Name: topic, Partitions: 2})
	testkit.Must(t, err)
	testkit.Retry(t, "the groups' offsets", func() error { return r.checkSharedOffsets(topic) })
}

func (r *rollout) checkCoordinators() error {
	idle := r.Running()
	for i := range int32(metadata.CoordinatorCount) {
		name := groupOn(i, "probe")
		if err := r.client.CommitOffsets(r.ctx, name, client.GroupOffset{Topic: gapTopic}); err != nil {
			return err
		}
		group, err := r.client.DescribeGroup(r.ctx, name)
		if err != nil {
			return err
		}
		idle = slices.DeleteFunc(idle, func(id int) bool { return id == int(group.Coordinator) })
	}
	if len(idle) > 0 {
		return fmt.Errorf("brokers %v lead none", idle)
	}
	return nil
}

// checkSharedOffsets expects an offset in the added partition only at the new level, whose subscriptions give it.
func (r *rollout) checkSharedOffsets(topic string) error {
	want := []int64{1, 0}
	if r.mixed() {
		want = want[:1]
	}
	for i := range int32(metadata.CoordinatorCount) {
		for _, group := range []string{groupOn(i, topic), groupOn(i, "kafka-"+topic)} {
			offsets, err := r.client.FetchOffsets(r.ctx, group)
			if err != nil {
				return err
			}
			if !slices.EqualFunc(offsets, want, func(o client.GroupOffset, want int64) bool { return o.Offset == want }) {
				return fmt.Errorf("group %s has the offsets %v, want %v", group, offsets, want)
			}
		}
	}
	return nil
}

// awaitNewLevel waits until the groups from before the last upgrade have gained their added partitions.
func (r *rollout) awaitNewLevel(t *testing.T) {
	for round := 1; round <= r.rounds; round++ {
		testkit.Retry(t, "the earlier groups' offsets", func() error { return r.checkSharedOffsets(sharedTopic(round)) })
	}
}

func (r *rollout) readAsGroup(group, topic string) error {
	member, err := r.client.JoinGroup(r.ctx, client.GroupConfig{Group: group, Topics: []string{topic}, StopAtEnd: true})
	if err != nil {
		return err
	}
	return errors.Join(member.Run(r.ctx, func(context.Context, client.Batch) error { return nil }), member.Close(r.ctx))
}
