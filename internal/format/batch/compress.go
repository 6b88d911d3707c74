package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is a codec and a level on the scale that Kafka has for it. Level 0 is the codec's default.
type Compression struct {
	Codec Codec
	Level int
}

// Recompress returns a valid batch with its records in another compression, in a new buffer.
// It fails with ErrTooLarge if that would take more than maxBytes.
func Recompress(b []byte, to Compression, maxBytes int) ([]byte, error) {
	h, err := ParseHeader(b)
	if err != nil {
		return nil, err
	}
	s := acquireScratch()
	defer s.release()
	body, err := s.decompress(h.Codec(), b[HeaderBytes:])
	if err != nil {
		return nil, err
	}
	if to.Codec != None {
		body = to.compress(nil, body)
	}
	if HeaderBytes+len(body) > maxBytes {
		return nil, fmt.Errorf("%w: it takes %d bytes with compression %s", ErrTooLarge, HeaderBytes+len(body), to.Codec)
	}
	out := bytes.Join([][]byte{b[:HeaderBytes], body}, nil)
	be.PutUint32(out[lengthAt:], uint32(len(out)-leaderEpochAt))
	be.PutUint16(out[attributesAt:], uint16(h.Attributes&^codecMask|int16(to.Codec)))
	be.PutUint32(out[crcAt:], checksum(out))
	return out, nil
}

// The writers are pooled by level, and 0 is the default. None starts a goroutine with the options used here, so they need no Close.
var (
	gzipWriters [gzip.BestCompression + 1]sync.Pool
	lz4Writers  [lz4HighestLevel + 1]sync.Pool
	zstdWriters [zstd.SpeedBestCompression + 1]sync.Pool
)

// Kafka's LZ4 levels are 1 to 17. Its default, 9, is the fast compressor, and the others are the slow one, for which the library has nine.
const lz4FastLevel, lz4HighestLevel = 9, 9

// compress returns src compressed at the default level, using the capacity of the empty slice dst.
func compress(c Codec, dst, src []byte) []byte { return Compression{Codec: c}.compress(dst, src) }

func (c Compression) compress(dst, src []byte) []byte {
	switch c.Codec {
	case Gzip:
		level := max(c.Level, 0)
		return compressStream(&gzipWriters[level], dst, src, func() *gzip.Writer { return newGzipWriter(level) })
	case LZ4:
		level := min(c.Level, lz4HighestLevel)
		if c.Level == lz4FastLevel {
			level = 0
		}
		return compressStream(&lz4Writers[level], dst, src, func() *lz4.Writer { return newLZ4Writer(level) })
	case Snappy:
		return s2.EncodeSnappy(dst[:cap(dst)], src)
	case Zstd:
		level := zstd.SpeedDefault
		if c.Level != 0 {
			level = zstd.EncoderLevelFromZstd(c.Level)
		}
		w, pooled := zstdWriters[level].Get().(*zstd.Encoder)
		if !pooled {
			w = newZstdWriter(level)
		}
		defer zstdWriters[level].Put(w)
		return w.EncodeAll(src, dst)
	default:
		panic("batch: cannot compress with " + c.Codec.String())
	}
}

func newGzipWriter(level int) *gzip.Writer {
	if level == 0 {
		level = gzip.DefaultCompression
	}
	w, err := gzip.NewWriterLevel(nil, level)
	must(err)
	return w
}

func newLZ4Writer(level int) *lz4.Writer {
	levels := []lz4.CompressionLevel{lz4.Fast, lz4.Level1, lz4.Level2, lz4.Level3, lz4.Level4, lz4.Level5, lz4.Level6, lz4.Level7, lz4.Level8, lz4.Level9}
	w := lz4.NewWriter(nil)
	must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(levels[level])))
	return w
}

func newZstdWriter(level zstd.EncoderLevel) *zstd.Encoder {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
	must(err)
	return w
}

type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

func compressStream[W streamWriter](writers *sync.Pool, dst, src []byte, newWriter func() W) []byte {
	w, pooled := writers.Get().(W)
	if !pooled {
		w = newWriter()
	}
	defer writers.Put(w)
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err := w.Write(src)
	must(errors.Join(err, w.Close()))
	return out.Bytes()
}
