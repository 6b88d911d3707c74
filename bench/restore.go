package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// The restore workload has each of its figures at both sizes.
	atQuarter, atFull = ", a quarter of the data", ", all the data"
	restoreRate       = "MB/s restored"
	backupMemory      = "MB peak RSS of the backup"
	restoreMemory     = "MB peak RSS of the restore"
	importMemory      = "MB peak RSS of the largest broker in the restore"
)

func measureRestore(ctx context.Context, _ time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience+time.Duration(o.backupGB*float64(patience)))
	defer cancel()
	quarter := int(o.backupGB * 1e9 / 4 / usualRecordBytes)
	for _, size := range []struct {
		suffix  string
		records int
	}{{atFull, 4 * quarter}, {atQuarter, quarter}} {
		measured, err := backUpAndRestore(ctx, o, size.records)
		if err != nil {
			return nil, err
		}
		for _, f := range measured {
			figures = append(figures, figure{f.name + size.suffix, f.value})
		}
	}
	return figures, nil
}

// backUpAndRestore destroys the first cluster before it starts the second.
func backUpAndRestore(ctx context.Context, o options, records int) ([]figure, error) {
	dir, err := cluster.TempDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	var t topic
	var copied, restored []figure
	if err := onNewCluster(ctx, system{start: startMillpond}, o, func(bed *testbed) (err error) {
		t, copied, err = bed.fillAndBackUp(ctx, dir, records)
		return err
	}); err != nil {
		return nil, err
	}
	err = onNewCluster(ctx, system{start: startMillpond}, o, func(bed *testbed) (err error) {
		restored, err = bed.restore(ctx, dir, t, int64(records))
		return err
	})
	return slices.Concat(restored, copied), err
}

func (bed *testbed) fillAndBackUp(ctx context.Context, dir string, records int) (topic, []figure, error) {
	s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
	if err != nil {
		return topic{}, nil, err
	}
	defer s.close()
	if err := s.enqueueNext(ctx, records-int(s.written)); err != nil {
		return topic{}, nil, err
	}
	if err := s.flush(ctx); err != nil {
		return topic{}, nil, err
	}
	if _, err := bed.settle(ctx, s.topic); err != nil {
		return topic{}, nil, err
	}
	used, err := bed.runCLI(ctx, nil, "backup", "run", "--to", fileURL(dir))
	megabytes := s.megabytes(s.written)
	return s.topic, []figure{
		{"MB/s backed up", megabytes / used.elapsed.Seconds()}, {backupMemory, used.peakMegabytes}, {"GB", megabytes / 1000},
	}, err
}

// restore reads the backup from the disk, not the page cache. The command can end
// while a third replica is behind, so a second rate runs on as that of [bulk] does.
func (bed *testbed) restore(ctx context.Context, dir string, t topic, records int64) ([]figure, error) {
	if err := emptyCache(dir); err != nil {
		return nil, err
	}
	began := time.Now()
	used, err := bed.runCLI(ctx, nil, "backup", "restore", "--from", fileURL(dir))
	if err != nil {
		return nil, err
	}
	settled, err := bed.settle(ctx, t)
	if err != nil {
		return nil, err
	}
	brokers, err := usageOf(bed.servers) // Before the reads add to it.
	if err != nil {
		return nil, err
	}
	if err := bed.checkReplicas(ctx); err != nil {
		return nil, err
	}
	if err := checkCount(ctx, bed, t, records); err != nil { // First, or the reader would wait for what is missing.
		return nil, fmt.Errorf("after the restore: %w", err)
	}
	return []figure{
		{restoreRate, t.megabytes(records) / used.elapsed.Seconds()},
		{"MB/s restored, until every replica has it", t.megabytes(records) / settled.Sub(began).Seconds()},
		{restoreMemory, used.peakMegabytes}, {importMemory, float64(brokers.peakBytes) / 1e6},
	}, readBack(ctx, bed, t, records)
}

// checkReplicas fails if a restore made fewer copies than the disk limit allows for.
func (bed *testbed) checkReplicas(ctx context.Context) error {
	topics, err := bed.driver.(millpondDriver).client.ListTopics(ctx)
	for _, t := range topics {
		for _, p := range t.Partitions {
			if len(p.Replicas) != replicas {
				return fmt.Errorf("topic %q was restored with %d replicas, not %d", t.Name, len(p.Replicas), replicas)
			}
		}
	}
	return err
}

func fileURL(dir string) string { return (&url.URL{Scheme: "file", Path: dir}).String() }
