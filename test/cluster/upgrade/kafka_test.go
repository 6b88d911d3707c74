//go:build upgrade

package upgrade_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
)

const kafkaPause = 100 * time.Millisecond

// joinKafkaGroup returns a member that commits in transactions, which the new level orders among the group's other commits.
func (r *rollout) joinKafkaGroup(group, topic string) (*kgo.GroupTransactSession, error) {
	return kgo.NewGroupTransactSession(
		kgo.SeedBrokers(r.KafkaAddrs()...), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.TransactionalID(group),
		kgo.AlwaysRetryEOF(), // Or a proxy that hangs up for a stopped broker is taken for a sign of missing TLS.
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.MetadataMinAge(kafkaPause), kgo.FetchMaxWait(kafkaPause), kgo.RetryBackoffFn(func(int) time.Duration { return kafkaPause }))
}

// transact commits the offsets of one poll, with a copy of its records if there is a topic to copy them to.
func transact(ctx context.Context, session *kgo.GroupTransactSession, copyTo string) error {
	fetches := session.PollFetches(ctx)
	if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
		return err
	}
	if copyTo != "" {
		var copies []*kgo.Record
		for record := range fetches.RecordsAll() {
			copies = append(copies, &kgo.Record{Topic: copyTo, Partition: record.Partition, Value: record.Value})
		}
		if err := session.ProduceSync(ctx, copies...).FirstErr(); err != nil {
			return err
		}
	}
	_, err := session.End(ctx, kgo.TryCommit) // After an abort the session polls the same records again.
	return err
}

// readAsKafkaGroup joins, commits what there is, and leaves. It starts again if its coordinator moves at a bad time.
func (r *rollout) readAsKafkaGroup(group, topic string) error {
	ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
	defer cancel()
	return testkit.Await(ctx, "a commit of group "+group, kafkaPause, func() error {
		if offsets, err := r.client.FetchOffsets(ctx, group); err != nil || len(offsets) > 0 {
			return err
		}
		session, err := r.joinKafkaGroup(group, topic)
		if err != nil {
			return err
		}
		defer session.Close()
		return errors.Join(errors.New("the group had no offset"), transact(ctx, session, ""))
	})
}

// A kafkaRelay copies the readings exactly once, in a group whose generation passes between coordinators of both versions.
type kafkaRelay struct {
	*rollout
	stop func()
}

// The relay's group and its output have the same name.
const kafkaRelayed = "kafka-relayed"

func (r *rollout) startKafkaRelay(t *testing.T) kafkaRelay {
	_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: kafkaRelayed, Partitions: 3})
	testkit.Must(t, err)
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		// Kafka's protocol leaves a producer no way on from some errors of an outage but to start again.
		for ctx.Err() == nil {
			if err := r.relay(ctx); ctx.Err() == nil {
				t.Logf("Kafka's relay starts again after: %v", err)
			}
		}
	})
	k := kafkaRelay{r, func() {
		cancel()
		running.Wait()
	}}
	t.Cleanup(k.stop)
	return k
}

func (r *rollout) relay(ctx context.Context) error {
	session, err := r.joinKafkaGroup(kafkaRelayed, "readings")
	if err != nil {
		return err
	}
	defer session.Close()
	for err == nil && wait.Sleep(ctx, kafkaPause) {
		err = transact(ctx, session, kafkaRelayed)
	}
	return err
}

func (k kafkaRelay) finish(t *testing.T, written int) {
	testkit.Eventually(t, "Kafka's relay has caught up", func() bool { return len(read(t, k.client, kafkaRelayed)) >= written })
	k.stop()
	wantReadings(t, kafkaRelayed, read(t, k.client, kafkaRelayed), written)
}
