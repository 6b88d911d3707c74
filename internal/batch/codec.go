package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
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

// scratch is a temporary buffer for compressed or decompressed records. Only a
// few exist at a time, or many small batches that each expand to the limit
// could exhaust memory.
type scratch struct{ buf []byte }

const (
	maxScratches        = 8
	maxIdleScratchBytes = 4 << 20
)

var (
	scratchSlots = make(chan struct{}, min(runtime.GOMAXPROCS(0), maxScratches))
	scratches    = sync.Pool{New: func() any { return new(scratch) }}
)

func acquireScratch() *scratch {
	scratchSlots <- struct{}{}
	return scratches.Get().(*scratch)
}

func (s *scratch) release() {
	if cap(s.buf) <= maxIdleScratchBytes {
		scratches.Put(s)
	}
	<-scratchSlots
}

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

// Kafka's Java client wraps snappy in xerial's framing: this magic, two int32
// versions, then blocks that each follow an int32 length. Other clients send
// one bare block.
const (
	xerialMagic       = "\x82SNAPPY\x00"
	xerialHeaderBytes = len(xerialMagic) + 8
)

func decompressSnappy(dst, src []byte) (out []byte, err error) {
	if len(src) < xerialHeaderBytes || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return appendSnappyBlock(dst, src)
	}
	for src = src[xerialHeaderBytes:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if dst, err = appendSnappyBlock(dst, src[4:end]); err != nil {
			return nil, err
		}
		src = src[end:]
	}
	return dst, nil
}

func appendSnappyBlock(dst, block []byte) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if n > MaxDecompressedBytes-len(dst) {
		return nil, errOverLimit
	}
	start := len(dst)
	dst = slices.Grow(dst, n)[:start+n]
	// The default decoder also takes S2's extensions, which other consumers cannot read.
	_, err = snappy.DecodeStrict(dst[start:], block)
	return dst, err
}
