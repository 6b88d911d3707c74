package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
)

const (
	usualPartitions  = 6
	usualRecordBytes = 1024
	smallRecordBytes = 100

	numberBytes = 8
	// noiseBytes is a prime above any batch's size, so that no batch repeats itself.
	noiseBytes = 4_194_301
)

// noise is the same in every run, and cannot be compressed.
var noise = func() []byte {
	b := make([]byte, noiseBytes+usualRecordBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return b
}()

// A topic holds the records numbered from 0. A record's number decides its
// partition and every byte of it, so a reader knows exactly what is due.
type topic struct {
	name        string
	partitions  int
	recordBytes int
}

// partitionOf deals the records out one by one, as keys would. Filling a batch
// for one partition at a time would leave most of a wide topic idle.
func (t topic) partitionOf(n int64) int { return int(n % int64(t.partitions)) }

// value builds record n in buffer: its number, then noise.
func (t topic) value(buffer []byte, n int64) []byte {
	return append(binary.BigEndian.AppendUint64(buffer[:0], uint64(n)), t.noiseOf(n)...)
}

func (t topic) noiseOf(n int64) []byte {
	return noise[n*int64(t.recordBytes)%noiseBytes:][:t.recordBytes-numberBytes]
}

// check fails unless value is record n.
func (t topic) check(n int64, value []byte) error {
	if len(value) != t.recordBytes {
		return fmt.Errorf("record %d has %d bytes, not %d", n, len(value), t.recordBytes)
	}
	if got := int64(binary.BigEndian.Uint64(value)); got != n {
		return fmt.Errorf("read record %d where record %d was due", got, n)
	}
	if !bytes.Equal(value[numberBytes:], t.noiseOf(n)) {
		return fmt.Errorf("record %d has changed", n)
	}
	return nil
}

func (t topic) megabytes(records int64) float64 {
	return float64(records) * float64(t.recordBytes) / 1e6
}

var errAllRead = errors.New("all records are read")

// readAll returns once the first records of t have come, each once, in order and
// intact. arrived, if set, is told of each. Records after those are for [checkCount] to find.
func readAll(ctx context.Context, consume consumer, t topic, records int64, arrived func(n int64)) error {
	var total atomic.Int64
	offsets := make([]int64, t.partitions)
	err := consume(ctx, func(partition int, value []byte) error {
		n := offsets[partition]*int64(t.partitions) + int64(partition)
		offsets[partition]++
		if n >= records {
			return fmt.Errorf("partition %d has more records than were written to it", partition)
		}
		if err := t.check(n, value); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
		if arrived != nil {
			arrived(n)
		}
		if total.Add(1) == records {
			return errAllRead
		}
		return nil
	})
	if errors.Is(err, errAllRead) {
		return nil
	}
	return errors.Join(fmt.Errorf("read back %d of %d records", total.Load(), records), err)
}

func checkCount(ctx context.Context, d driver, t topic, records int64) error {
	stored, err := d.count(ctx, t)
	if err == nil && stored != records {
		err = fmt.Errorf("%d records were acknowledged, but %d are stored", records, stored)
	}
	return err
}

// readBack fails unless t holds exactly the records that were written.
func readBack(ctx context.Context, d driver, t topic, records int64) error {
	consume, err := d.newConsumer(ctx, t)
	if err != nil {
		return err
	}
	if err := readAll(ctx, consume, t, records, nil); err != nil {
		return err
	}
	return checkCount(ctx, d, t, records)
}
