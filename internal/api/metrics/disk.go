package metrics

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/storage/datadir"
)

// measureBudget is what one scrape spends on file sizes. The next goes on from there.
const measureBudget = 500 * time.Millisecond

var (
	diskUsed  = describe("disk_used_bytes", "The size of the broker's logs, metadata and votes.")
	topicDisk = describe("topic_disk_bytes", "The size of the topic's replicas on this broker.", "topic")
)

// diskUsage measures the data directory in rounds, and reports the last that is complete.
type diskUsage struct {
	dir  *datadir.Dir
	last atomic.Pointer[sizes]

	mu sync.Mutex
	// round is nil between rounds. Pending has the replicas that it has yet to measure.
	round   *sizes
	pending []string
}

type sizes struct {
	total     int64
	byTopicID map[string]int64
}

func (u *diskUsage) collect(_ context.Context, s *Services, out chan<- prometheus.Metric) {
	// A disk that hangs holds up only the scrape that met it.
	if u.mu.TryLock() {
		u.measure(time.Now().Add(measureBudget))
		u.mu.Unlock()
	}
	last := u.last.Load()
	if last == nil {
		return
	}
	out <- gauge(diskUsed, last.total)
	byLabel := map[string]int64{}
	for topic, label := range labelledTopics(s) {
		byLabel[label] += last.byTopicID[topic.GetId()]
	}
	for topic, bytes := range byLabel {
		out <- gauge(topicDisk, bytes, topic)
	}
}

func (u *diskUsage) measure(deadline time.Time) {
	if u.round == nil {
		var err error
		if u.pending, err = u.dir.FS().ReadDir(u.dir.Logs()); err != nil {
			return
		}
		u.round = &sizes{total: u.dir.SizeOf(u.dir.Metadata()) + u.dir.SizeOf(u.dir.Votes()), byTopicID: map[string]int64{}}
	}
	for len(u.pending) > 0 {
		name := u.pending[0]
		bytes := u.dir.SizeOf(filepath.Join(u.dir.Logs(), name))
		u.round.total += bytes
		u.round.byTopicID[name[:max(strings.LastIndexByte(name, '-'), 0)]] += bytes
		u.pending = u.pending[1:]
		if len(u.pending) > 0 && time.Now().After(deadline) {
			return
		}
	}
	u.last.Store(u.round)
	u.round, u.pending = nil, nil
}
