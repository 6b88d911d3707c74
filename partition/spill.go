package partition

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// A run covers all that is dirty, however many keys that has. The obvious way is Kafka's: take as many keys as
// fit in memory, and leave the rest to the next run. Here each such run would append all survivors to the log
// behind the records that it left dirty, and no copy could be dropped before the last of those was compacted.
//
// So a run whose keys do not fit finds the superseded records by a hash join on disk:
//
//  1. It deals the records into buckets by their keys' hashes, so that each bucket's keys fit in memory.
//  2. It pops each bucket, newest record first. One whose hash has been seen is superseded, and its offset is pushed on a second stack.
//  3. The rewrite meets a bucket's records oldest first, which is the order in which that stack gives them back.
//
// The buckets are gone before the rewrite begins, and take no more disk than the records that they
// describe. Where records are smaller than their hashes, that takes several rounds of steps 1 and 2.

const (
	// A key is known by its bucket and 96 more bits of hash. Among a billion keys, the chance that any two are confused is 1 in 10^14.
	fingerprintBytes = 12
	// spilledRecordBytes allows for a fingerprint, and an offset on each of the two stacks.
	spilledRecordBytes = fingerprintBytes + 4
	// The buckets' top blocks share spillBufferBytes.
	spillBufferBytes = 8 << 20
	minBlockBytes    = 512
	maxBlockBytes    = 64 << 10
)

type fingerprint [fingerprintBytes]byte

// spilledKeys has the offsets of the superseded records, by bucket.
type spilledKeys struct {
	hasher     keyHasher
	superseded []stack
}

func (s *spilledKeys) bucketOf(key []byte) (bucket int, f fingerprint) {
	hash := s.hasher.hash(key)
	binary.LittleEndian.PutUint64(f[:], hash[0])
	binary.LittleEndian.PutUint32(f[8:], uint32(hash[1]))
	return int((hash[1] >> 32) % uint64(len(s.superseded))), f
}

// reader returns a judge for one pass over the records.
func (s *spilledKeys) reader() judge {
	stacks := slices.Clone(s.superseded)
	return func(key []byte, offset int64) (bool, error) {
		bucket, _ := s.bucketOf(key)
		next := &stacks[bucket]
		// The pass skips what has been trimmed since.
		for !next.isEmpty() && next.offset <= offset {
			if superseded, err := next.pop(nil); err != nil || superseded == offset {
				return err == nil, err
			}
		}
		return false, nil
	}
}

// spill does steps 1 and 2, and leaves the result in a file.
func (c *compactor) spill(result *scratchFile) (*spilledKeys, error) {
	file, err := c.Scratch.create("keys")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // nothing in it has to last
	count := int(c.dirtyRecords/int64(c.Policy.MaxKeys)) + 1
	blockBytes := min(max(spillBufferBytes/count, minBlockBytes), maxBlockBytes)
	s := &spilledKeys{newKeyHasher(), slices.Repeat([]stack{{file: result, blockBytes: blockBytes}}, count)}

	var records, bytes int64
	err = c.each(c.start, c.dirtyFrom, func(b Batch, _ bool) (bool, error) {
		records, bytes = records+int64(b.Header.Count), bytes+int64(len(b.Data))
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	bucketBytes := (records+c.dirtyRecords)*spilledRecordBytes/int64(count) + 1
	perRound := int(max(min(bytes+c.dirtyBytes, c.Scratch.SpareBytes())/bucketBytes, 1))
	if err := c.Admit(int64(min(perRound, count)) * bucketBytes); err != nil {
		return nil, err
	}
	seen := map[fingerprint]struct{}{}
	for first := 0; first < count; first += perRound {
		buckets := slices.Repeat([]stack{{file: file, blockBytes: blockBytes}}, min(perRound, count-first))
		if err := c.deal(s, first, buckets); err != nil {
			return nil, err
		}
		for i := range buckets {
			clear(seen)
			if err := findSuperseded(c.ctx, &buckets[i], &s.superseded[first+i], seen, c.dirtyFrom); err != nil {
				return nil, err
			}
		}
		if err := file.empty(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// deal fills the buckets from number first on.
func (c *compactor) deal(s *spilledKeys, first int, buckets []stack) error {
	return c.each(c.start, c.through.offset, func(b Batch, visible bool) (bool, error) {
		if !visible {
			return true, nil
		}
		for record, err := range batch.Records(b.Data) {
			if err != nil {
				return false, err
			}
			if bucket, f := s.bucketOf(record.Key); record.Key != nil && bucket >= first && bucket < first+len(buckets) {
				if err := buckets[bucket-first].push(b.Offset+int64(record.OffsetDelta), f[:]); err != nil {
					return false, err
				}
			}
		}
		return true, nil
	})
}

// findSuperseded empties a bucket. The records before dirtyFrom have distinct keys, so those need no memory.
func findSuperseded(ctx context.Context, bucket, superseded *stack, seen map[fingerprint]struct{}, dirtyFrom int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for !bucket.isEmpty() {
		var f fingerprint
		offset, err := bucket.pop(f[:])
		if err != nil {
			return err
		}
		if _, later := seen[f]; later {
			if err := superseded.push(offset, nil); err != nil {
				return err
			}
		} else if offset >= dirtyFrom {
			seen[f] = struct{}{}
		}
	}
	return superseded.flush()
}
