package partition

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// meteredFS counts the bytes of scratch files.
type meteredFS struct {
	vfs.FS
	moved, held, mostHeld int64
	// onRead may damage what was read, and onWrite may fail a write.
	onRead  func([]byte)
	onWrite func() error
}

type meteredFile struct {
	vfs.File
	fs   *meteredFS
	size int64
}

func newScratch(t testing.TB) (Scratch, *meteredFS) {
	fs := &meteredFS{FS: vfs.OS, onRead: func([]byte) {}, onWrite: func() error { return nil }}
	return Scratch{fs, filepath.Join(t.TempDir(), "scratch"), func() int64 { return math.MaxInt64 }}, fs
}

func (fs *meteredFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := fs.FS.Open(path, mode)
	return &meteredFile{File: file, fs: fs}, err
}

func (f *meteredFile) resize(size int64) {
	f.fs.held, f.size = f.fs.held+size-f.size, size
	f.fs.mostHeld = max(f.fs.mostHeld, f.fs.held)
}

func (f *meteredFile) WriteAt(buffers [][]byte, offset int64) error {
	f.fs.moved += int64(len(buffers[0]))
	f.resize(offset + int64(len(buffers[0])))
	return errors.Join(f.File.WriteAt(buffers, offset), f.fs.onWrite())
}

func (f *meteredFile) ReadAt(data []byte, offset int64) (int, error) {
	defer f.fs.onRead(data)
	f.fs.moved += int64(len(data))
	return f.File.ReadAt(data, offset)
}

func (f *meteredFile) Truncate(size int64) error {
	f.resize(size)
	return f.File.Truncate(size)
}

// writeKeys writes count records, whose keys go round distinct values, and returns their bytes.
func (r *replica) writeKeys(codec batch.Codec, count, distinct int) int64 {
	const perBatch = 500
	before := r.active.end.totalBytes
	for first := 0; first < count; first += perBatch {
		records := make([]keyed, min(perBatch, count-first))
		for i := range records {
			records[i] = keyed{key: fmt.Sprintf("%09d", (first+i)%distinct), value: "v"}
		}
		r.write(batch.Options{Codec: codec, Producer: batch.NoProducer}, epochMs, records)
	}
	r.roll()
	return r.active.end.totalBytes - before
}

func (r *replica) bytesFrom(index uint64) (bytes int64) {
	for _, entry := range r.entries[index-1:] {
		bytes += int64(len(entry.Body))
	}
	return bytes
}

func TestManyMoreKeysThanFitInMemoryAreCompactedInLinearWork(t *testing.T) {
	policy := eager()
	policy.MaxKeys, policy.ChunkBytes = 200, 64<<10
	for _, codec := range []batch.Codec{batch.None, batch.Zstd} {
		var work []float64
		for _, keys := range []int{2000, 20_000} {
			r := newReplica(t, nil)
			var fs *meteredFS
			r.scratch, fs = newScratch(t)
			const rewritten = 500
			data, first := r.writeKeys(codec, keys+rewritten, keys), r.next()
			for r.compact(policy, epochMs, math.MaxInt, func() {}) {
				r.dropSegments()
			}
			written := r.bytesFrom(first)
			work = append(work, float64(r.readBytes+written+fs.moved)/float64(data))
			// A chunk has a header for each batch.
			if oneCopy := data + int64(first)*chunkHeaderBytes; fs.mostHeld > data || written > oneCopy {
				t.Errorf("%d keys in %d bytes took %d of scratch, and %d of chunks", keys, data, fs.mostHeld, written)
			}
			if got := r.readKeyed(0, 1<<20); len(got) != keys || got[0].offset != rewritten {
				t.Errorf("%d records remain of %d keys, from offset %d", len(got), keys, got[0].offset)
			}
			if left, err := fs.Exists(r.scratch.Dir); left || err != nil {
				t.Errorf("the scratch directory is left (%v)", err)
			}
		}
		if work[1] > 1.5*work[0] {
			t.Errorf("with codec %v a byte was moved %.1f times, and among ten times the keys %.1f times", codec, work[0], work[1])
		}
	}
}

func TestAFaultInTheScratchFilesEndsTheRunAndLosesNothing(t *testing.T) {
	r, policy := newReplica(t, nil), eager()
	policy.MaxKeys = 100
	r.writeKeys(batch.None, 600, 300)
	for want, inject := range map[error]func(*meteredFS){
		errScratchDamaged: func(fs *meteredFS) { fs.onRead = func(data []byte) { data[0]++ } },
		syscall.ENOSPC:    func(fs *meteredFS) { fs.onWrite = func() error { return syscall.ENOSPC } },
	} {
		scratch, fs := newScratch(t)
		inject(fs)
		_, err := r.Compact(ctx, Compaction{Policy: policy, History: r, Scratch: scratch, NowMs: epochMs, Admit: func(int64) error { return nil }})
		testkit.WantError(t, err, want)
		if left, _ := fs.Exists(scratch.Dir); left || len(r.readKeyed(0, 1<<20)) != 600 {
			t.Errorf("after %v, scratch files are left (%v), or records are gone", want, left)
		}
	}
}

func TestARunGoesOnFromTheNewStartAfterEachTrim(t *testing.T) {
	for _, maxKeys := range []int{10, 1000} {
		r, policy := newReplica(t, nil), eager()
		policy.MaxKeys = maxKeys
		r.scratch, _ = newScratch(t)
		var written []keyed
		for i := range 2000 {
			written = append(written, r.write(batch.Options{Producer: batch.NoProducer}, epochMs, []keyed{{key: fmt.Sprint(i % 50), value: fmt.Sprint(i)}})...)
		}
		// Retention takes records faster than the run reads them.
		trims := 0
		r.onRead = func() {
			if r.reads%5 == 0 && trims < 60 {
				trims++
				r.trim(r.Offsets().LogStart + 30)
			}
		}
		done := r.compact(policy, epochMs, math.MaxInt, func() {})
		r.onRead = nil
		if got := r.readKeyed(r.Offsets().LogStart, 1<<20); !done || !slices.Equal(got, written[1950:]) || !maps.Equal(latestValues(got), latestValues(written)) {
			t.Errorf("after %d trims the run finished: %v, and left %d records of 50 keys", trims, done, len(got))
		}
	}
}

// BenchmarkCompactKeys compacts distinct keys with a broker's bound on memory. The log is in memory, and the scratch files on disk.
func BenchmarkCompactKeys(b *testing.B) {
	for _, keys := range []int{1_200_000, 12_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r, policy := newReplica(b, nil), eager()
				policy.MaxKeys, policy.ChunkBytes = 800_000, 1<<20
				var fs *meteredFS
				r.scratch, fs = newScratch(b)
				data, first := float64(r.writeKeys(batch.None, keys, keys)), r.next()
				before, reads := testkit.LiveHeap(), 0
				var most int64
				fs.onRead = func([]byte) {
					reads++
					if reads%100 == 0 {
						most = max(most, testkit.LiveHeap()-before)
					}
				}
				b.StartTimer()
				began := testkit.CPUTime()
				for r.compact(policy, epochMs, math.MaxInt, func() {}) {
					r.dropSegments()
				}
				b.ReportMetric((testkit.CPUTime() - began).Seconds(), "cpu-s")
				b.ReportMetric(data/(1<<20), "data-MiB")
				b.ReportMetric(float64(most)/(1<<20), "heap-MiB")
				b.ReportMetric(float64(fs.mostHeld)/data, "scratch/data")
				b.ReportMetric(float64(r.bytesFrom(first))/data, "chunks/data")
				b.ReportMetric(float64(r.readBytes+r.bytesFrom(first)+fs.moved)/data, "moved/data")
			}
		})
	}
}
