package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a compression format, numbered as in Kafka.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return codecNames[c]
}

// ParseCodec is the inverse of Codec.String.
func ParseCodec(name string) (Codec, bool) {
	i := slices.Index(codecNames, name)
	return Codec(max(i, 0)), i >= 0
}

var errOverLimit = fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, MaxDecompressedBytes)

// None of these starts a goroutine with the options used here, so they need no Close.
var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	lz4Writers  = sync.Pool{New: func() any {
		w := lz4.NewWriter(nil)
		must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)))
		return w
	}}
	zstdReaders = sync.Pool{New: func() any {
		r, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxDecompressedBytes))
		must(err)
		return r
	}}
	zstdWriters = sync.Pool{New: func() any {
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		must(err)
		return w
	}}
)

// must is for constant options and writes to memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// compress returns src compressed, using the capacity of the empty slice dst.
func compress(c Codec, dst, src []byte) []byte {
	switch c {
	case Gzip:
		return compressStream(&gzipWriters, dst, src)
	case LZ4:
		return compressStream(&lz4Writers, dst, src)
	case Snappy:
		return s2.EncodeSnappy(dst[:cap(dst)], src)
	case Zstd:
		w := zstdWriters.Get().(*zstd.Encoder)
		defer zstdWriters.Put(w)
		return w.EncodeAll(src, dst)
	default:
		panic("batch: cannot compress with " + c.String())
	}
}

func compressStream(writers *sync.Pool, dst, src []byte) []byte {
	w := writers.Get().(interface {
		io.WriteCloser
		Reset(io.Writer)
	})
	defer writers.Put(w)
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err := w.Write(src)
	must(errors.Join(err, w.Close()))
	return out.Bytes()
}

// decompress returns the records in src, using the capacity of the empty slice dst.
func decompress(c Codec, dst, src []byte) (out []byte, err error) {
	switch c {
	case None:
		return src, nil
	case Gzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		if err = r.Reset(bytes.NewReader(src)); err == nil {
			out, err = readLimited(slices.Grow(dst, 2*len(src)), r)
		}
	case LZ4:
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		r.Reset(bytes.NewReader(src))
		out, err = readLimited(slices.Grow(dst, 2*len(src)), r)
	case Snappy:
		out, err = decompressSnappy(dst, src)
	case Zstd:
		r := zstdReaders.Get().(*zstd.Decoder)
		defer zstdReaders.Put(r)
		out, err = r.DecodeAll(src, dst)
	default:
		return nil, corrupt("compression %s is unknown", c)
	}
	switch {
	case errors.Is(err, ErrTooLarge), errors.Is(err, zstd.ErrDecoderSizeExceeded), len(out) > MaxDecompressedBytes:
		return nil, errOverLimit
	case err != nil:
		return nil, corrupt("%s: %v", c, err)
	}
	return out, nil
}

// readLimited appends r to dst, and stops one byte past MaxDecompressedBytes.
func readLimited(dst []byte, r io.Reader) ([]byte, error) {
	const limit = MaxDecompressedBytes + 1
	for len(dst) < limit {
		if len(dst) == cap(dst) {
			dst = append(make([]byte, 0, min(2*len(dst)+4096, limit)), dst...)
		}
		n, err := r.Read(dst[len(dst):min(cap(dst), limit)])
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errOverLimit
}
