//go:build !release

package main

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
)

const (
	// keptBytes stay on the brokers for each partition, at both sizes. Its segments are no larger than
	// an object, or where the last one happens to end would decide how much a new broker copies.
	keptBytes = 2 * tier.ObjectBytes
	// settleTime lets new leaders take their first look at the store. Their scrub begins only after 10 s.
	settleTime = 1500 * time.Millisecond

	replaceTime  = "ms to replace a broker"
	replaceBytes = "MB on the new broker"
	seekRequests = "most requests for a cold seek by time"
)

// A tieredArchive is an archive whose remote part grows.
type tieredArchive struct {
	*tierbed
	archive archive
	// requests counts the brokers' reads of records and manifests.
	requests     atomic.Int64
	mostRequests int64
}

func measureTierGrowth(ctx context.Context, _ time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*patience+time.Duration(o.remoteGB*float64(patience)))
	defer cancel()
	err = onTierbed(ctx, o, "tier-growth", func(b *tierbed) error {
		s, err := b.newTieredStream(ctx, map[string]string{"local.retention.bytes": fmt.Sprint(keptBytes), "segment.bytes": fmt.Sprint(tier.ObjectBytes)})
		if err != nil {
			return err
		}
		defer s.close()
		a := &tieredArchive{tierbed: b, archive: archive{testbed: b.testbed, stream: s, random: rand.New(rand.NewPCG(1, 1))}}
		b.storeURL = b.relay.URL(tierPrefix)
		b.relay.Admit(func(r *http.Request) bool {
			if _, ours := tier.ParseName(r.URL.Path); ours && r.Method == http.MethodGet {
				a.requests.Add(1)
			}
			return true
		})
		small, err := a.measureAt(ctx, 100*o.remoteGB)
		if figures = suffixed(small, atSmall); err != nil {
			return err
		}
		large, err := a.measureAt(ctx, 1000*o.remoteGB)
		if figures = append(figures, suffixed(large, atLarge)...); err != nil {
			return err
		}
		figures = append(figures, figure{seekRequests, float64(a.mostRequests)})
		return readBack(ctx, b, s.topic, s.written)
	})
	return figures, err
}

func (a *tieredArchive) measureAt(ctx context.Context, remoteMegabytes float64) (figures []figure, err error) {
	t := a.archive.stream.topic
	if err := a.restart(ctx); err != nil { // So that the peak memory is that of this growth.
		return nil, err
	}
	if err := a.archive.grow(ctx, remoteMegabytes+usualPartitions*keptBytes/1e6); err != nil {
		return nil, err
	}
	if err := a.awaitEach(ctx, t, "the older records to leave the brokers", func(p client.PartitionOffsets) bool {
		return p.Size.LocalBytes < keptBytes+tier.ObjectBytes*9/8 && p.Size.TotalBytes-p.Size.RemoteBytes < tier.ObjectBytes
	}); err != nil {
		return nil, err
	}
	used, err := usageOf(a.servers)
	if err != nil {
		return nil, err
	}
	// A clean stop saves checkpoints. Otherwise a restart would cost what chance has left to replay.
	for _, id := range a.brokers.IDs() {
		if err := a.brokers.Stop(ctx, id); err != nil {
			return nil, err
		}
	}
	flushDisks()
	for range scaleRestarts {
		restarted, err := a.restartAndSeek(ctx, t)
		if err != nil {
			return nil, err
		}
		figures = append(figures, restarted...)
	}
	for i := range scaleRestarts {
		replaced, err := a.replace(ctx, 1+i%replicas)
		if err != nil {
			return nil, err
		}
		figures = append(figures, replaced...)
	}
	return append(figures, figure{loadMemory, float64(used.peakBytes) / 1e6}), nil
}

func (a *tieredArchive) replace(ctx context.Context, id int) ([]figure, error) {
	if err := a.brokers.Wipe(id); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := a.brokers.Restart(ctx, id); err != nil {
		return nil, err
	}
	if err := a.brokers.WaitHealthy(ctx); err != nil {
		return nil, err
	}
	millis, bytes := millisSince(began), int64(0)
	eachFile([]string{a.Dir(id)}, func(_ string, info fs.FileInfo) { bytes += info.Size() })
	if bytes < usualPartitions*keptBytes {
		return nil, fmt.Errorf("the new broker %d counts as healthy with only %d bytes", id, bytes)
	}
	return []figure{{replaceTime, millis}, {replaceBytes, float64(bytes) / 1e6}}, nil
}

// restartAndSeek seeks once in each partition, so that none finds a page in memory.
func (a *tieredArchive) restartAndSeek(ctx context.Context, t topic) ([]figure, error) {
	a.Kill(a.brokers.IDs()...)
	if err := emptyCache(perServer(a.Dir)...); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := a.restart(ctx); err != nil {
		return nil, err
	}
	restart := millisSince(began)
	if err := sleep(ctx, settleTime); err != nil {
		return nil, err
	}
	for partition := range int32(t.partitions) {
		if err := a.seek(ctx, t, partition); err != nil {
			return nil, err
		}
	}
	used, err := usageOf(a.servers)
	return []figure{{restartTime, restart}, {restartMemory, float64(used.peakBytes) / 1e6}}, err
}

// seek goes to a time in the older half of the records.
func (a *tieredArchive) seek(ctx context.Context, t topic, partition int32) error {
	marks := a.archive.marks
	m, before := marks[a.archive.random.IntN(len(marks)/2)], a.requests.Load()
	found, err := a.client.ListOffsets(ctx, client.OffsetQuery{Topic: t.name, Partitions: []int32{partition}, Time: m.at})
	if err != nil {
		return err
	}
	a.mostRequests = max(a.mostRequests, a.requests.Load()-before)
	if p := found[0]; p.AtTime > m.n/int64(t.partitions)+1 || p.Time.Before(m.at) {
		return fmt.Errorf("a seek for record %d, enqueued at %v, found offset %d of %v", m.n, m.at, p.AtTime, p.Time)
	}
	return nil
}
