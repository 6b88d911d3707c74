//go:build !release

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
)

const (
	tierRepeats = 3
	// offeredShare is the load, as a part of the store's own rate. Every byte goes to the store and is read back.
	offeredShare = 0.5
	addedDelay   = 30 * time.Millisecond

	storeWriteRate = "MB/s that the store takes"
	storeReadRate  = "MB/s that the store gives"
	storedRate     = "MB/s until it is in the store"
	remoteReadRate = "MB/s of a cold read"
	storeCPU       = "% of all cores, SeaweedFS"

	// These follow the names of figures.
	atOffered, unthrottled = ", at half the store's rate", ", unthrottled"
	untiered               = ", without tiering"
	overGRPC, overKafka    = ", by gRPC", ", by Kafka's protocol"
	nearby, distant        = "", ", 30 ms added"
)

func measureTierRates(ctx context.Context, duration time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, 50*duration+10*patience)
	defer cancel()
	err = onTierbed(ctx, o, "tier-rates", func(b *tierbed) (err error) {
		if figures, err = b.produceRates(ctx, duration); err != nil {
			return err
		}
		reads, err := b.coldRates(ctx, duration/6, 500*o.floodGB)
		figures = append(figures, reads...)
		return err
	})
	return figures, err
}

func (b *tierbed) produceRates(ctx context.Context, duration time.Duration) (figures []figure, err error) {
	own, err := storeWrites(ctx, b.server.URL("own"), duration/2)
	if err != nil {
		return nil, err
	}
	figures = []figure{{storeWriteRate, own}}
	loads := []struct {
		suffix, phase string
		write         func(*stream) error
	}{
		{atOffered, "offered", func(s *stream) error { return s.offer(ctx, offeredShare*own, duration) }},
		{unthrottled, "flood", func(s *stream) error { return s.flood(ctx, duration/2, b.floodMegabytes) }},
	}
	for range tierRepeats {
		for _, load := range loads {
			for _, tiered := range []bool{false, true} {
				measured, err := b.produceOnce(ctx, load.phase, tiered, load.write)
				if err != nil {
					return figures, err
				}
				if tiered {
					figures = append(figures, suffixed(measured, load.suffix)...)
				} else {
					figures = append(figures, suffixed(measured, load.suffix+untiered)...)
				}
			}
		}
	}
	return figures, nil
}

// offer writes at a rate in MB/s for the duration, or as much of that as is taken.
func (s *stream) offer(ctx context.Context, megabytesPerSecond float64, duration time.Duration) error {
	first, began := s.written, time.Now()
	for elapsed := time.Duration(0); elapsed < duration; elapsed = time.Since(began) {
		if s.megabytes(s.written-first) > megabytesPerSecond*elapsed.Seconds() {
			nap(time.Millisecond)
		} else if err := s.enqueueNext(ctx, 64); err != nil {
			return err
		}
	}
	return s.flush(ctx)
}

func (b *tierbed) produceOnce(ctx context.Context, phase string, tiered bool, write func(*stream) error) (_ []figure, err error) {
	if err := b.clear(ctx); err != nil {
		return nil, err
	}
	var s *stream
	if tiered {
		phase += "-tiered"
		s, err = b.newTieredStream(ctx, map[string]string{"local.retention.bytes": "64MiB"})
	} else {
		s, err = b.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
	}
	if err != nil {
		return nil, err
	}
	defer s.close()
	var acknowledged time.Duration
	spent, storeShare, err := b.meterWithStore(func() (cost, error) {
		return b.meter(phase, func() error {
			began := time.Now()
			err := write(s)
			acknowledged = time.Since(began)
			if err != nil || !tiered {
				return err
			}
			return b.awaitUploads(ctx, s.topic)
		})
	})
	if err != nil {
		return nil, err
	}
	megabytes := s.megabytes(s.written)
	if tiered && megabytes*1e6 < 2*usualPartitions*tier.ObjectBytes {
		return nil, fmt.Errorf("%.0f MB are too few for tiering to show: raise -duration or -flood", megabytes)
	}
	figures := append(spent.perGB("", megabytes), figure{acknowledgedRate, megabytes / acknowledged.Seconds()})
	if tiered {
		figures = append(figures, figure{storedRate, megabytes / spent.elapsed.Seconds()}, figure{storeCPU, storeShare})
	}
	return figures, checkCount(ctx, b, s.topic, s.written)
}

// meterWithStore adds the percentage of the machine that SeaweedFS took during a phase.
func (b *tierbed) meterWithStore(phase func() (cost, error)) (spent cost, storeShare float64, err error) {
	before, beforeErr := processUsage(b.server.Pid())
	spent, err = phase()
	after, afterErr := processUsage(b.server.Pid())
	return spent, percent(after.cpu-before.cpu, spent.elapsed*time.Duration(runtime.NumCPU())), errors.Join(err, beforeErr, afterErr)
}

// coldRates reads a topic that is only in the store, and then again with a delay before each request.
func (b *tierbed) coldRates(ctx context.Context, storeDuration time.Duration, megabytes float64) (figures []figure, err error) {
	if err := b.clear(ctx); err != nil {
		return nil, err
	}
	s, err := b.newTieredStream(ctx, map[string]string{})
	if err != nil {
		return nil, err
	}
	defer s.close()
	if err := errors.Join(s.flood(ctx, patience, megabytes), b.awaitUploads(ctx, s.topic)); err != nil {
		return nil, err
	}
	altered, err := b.client.AlterTopic(ctx, client.TopicChange{Name: s.name, Config: map[string]string{"local.retention.ms": "1"}})
	if err != nil {
		return nil, err
	}
	if err := b.awaitEach(ctx, s.topic, "all records to leave the brokers", func(p client.PartitionOffsets) bool {
		return p.LocalStartOffset == p.EndOffset
	}); err != nil {
		return nil, err
	}
	flushDisks()
	if figures, err = b.readCold(ctx, s, altered.Topic.ID, storeDuration, "cold"); err != nil {
		return nil, err
	}

	b.relay.Admit(func(*http.Request) bool { return sleep(ctx, addedDelay) == nil })
	b.storeURL = b.relay.URL(tierPrefix)
	if err := b.restart(ctx); err != nil {
		return figures, err
	}
	delayed, err := b.readCold(ctx, s, altered.Topic.ID, storeDuration, "delayed")
	return append(figures, suffixed(delayed, distant)...), err
}

// readCold counts on the topic being far larger than the brokers' memory for blocks, so that one read leaves nothing for the next.
func (b *tierbed) readCold(ctx context.Context, s *stream, topicID string, storeDuration time.Duration, phase string) (figures []figure, _ error) {
	for range tierRepeats {
		own, err := storeReads(ctx, b.storeURL, topicID, storeDuration)
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{storeReadRate, own})
		for _, protocol := range []struct {
			bed           *testbed
			suffix, phase string
		}{{b.testbed, overGRPC, phase + "-grpc"}, {b.byKafka, overKafka, phase + "-kafka"}} {
			spent, storeShare, err := b.meterWithStore(func() (cost, error) { return protocol.bed.catchUp(ctx, protocol.phase, s) })
			if err != nil {
				return nil, err
			}
			megabytes := s.megabytes(s.written)
			measured := []figure{{remoteReadRate, megabytes / spent.elapsed.Seconds()}, {coldReadPhase + storeCPU, storeShare}}
			figures = append(figures, suffixed(slices.Concat(measured, spent.perGB(coldReadPhase, megabytes)), protocol.suffix)...)
		}
	}
	return figures, nil
}

func suffixed(figures []figure, suffix string) []figure {
	for i := range figures {
		figures[i].name += suffix
	}
	return figures
}
