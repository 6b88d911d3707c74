//go:build upgrade

package upgrade_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// gapTopic is trimmed while a broker is away. Each broker is the preferred leader of one of its partitions.
const gapTopic = "gap"

func (r *rollout) createGapTopic(t *testing.T) {
	_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: gapTopic, Partitions: 3, Config: testkit.Settings("segment.bytes=4KiB")})
	testkit.Must(t, err)
}

// returnBehind starts a stopped broker once a leader of the other version has dropped entries that it lacks. Only
// that leader's base can then bring it back.
func (r *rollout) returnBehind(t *testing.T, id int) {
	leader := r.unlike(r.upgraded[id])
	var partition int
	testkit.Retry(t, fmt.Sprintf("broker %d leads the partition that prefers it", leader), func() error {
		topic, err := r.client.DescribeTopic(r.ctx, gapTopic)
		partition = slices.IndexFunc(topic.Partitions, func(p client.Partition) bool { return int(p.Replicas[0]) == leader && int(p.Leader) == leader })
		if partition < 0 {
			return fmt.Errorf("%+v, %w", topic.Partitions, err)
		}
		return nil
	})

	producer, err := r.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	testkit.Must(t, err)
	var last client.Position
	const records = 4 // Each fills a segment.
	for range records {
		last, err = producer.Send(r.ctx, client.Record{Topic: gapTopic, Partition: int32(partition), Value: []byte(strings.Repeat(".", 4096))})
		testkit.Must(t, err)
	}
	testkit.Must(t, producer.Close(r.ctx))
	_, err = r.client.TrimPartition(r.ctx, gapTopic, int32(partition), last.Offset)
	testkit.Must(t, err)

	var kept []string
	testkit.Eventually(t, "the leader has dropped the first of those records", func() bool {
		kept = r.segments(t, leader, partition)
		return len(kept) < records
	})
	testkit.Must(t, r.Restart(r.ctx, id), r.WaitHealthy(r.ctx))
	testkit.Eventually(t, "the follower's log starts at the leader's base", func() bool {
		held := r.segments(t, id, partition)
		return len(held) > 0 && held[0] >= kept[0]
	})
	r.wantAgreement(t)
}

// segments returns the names of a replica's segment files, which sort as their first entries do.
func (r *rollout) segments(t *testing.T, id, partition int) (names []string) {
	dir, err := r.ReplicaDir(r.ctx, id, gapTopic, partition)
	testkit.Must(t, err)
	for _, path := range cluster.Files(dir, cluster.Segment) {
		names = append(names, filepath.Base(path))
	}
	return names
}
