package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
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

// Neither starts a goroutine with the options used here, so they need no Close.
var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
)

// must is for constant options and writes to memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// decompress returns the records in src. If src is compressed they are in b, which must be empty.
func (b *buffer) decompress(c Codec, src []byte) (_ []byte, err error) {
	switch c {
	case None:
		return src, nil
	case Gzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		if err = r.Reset(bytes.NewReader(src)); err == nil {
			err = b.appendStream(r, 2*len(src))
		}
	case LZ4:
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		r.Reset(bytes.NewReader(src))
		err = b.appendStream(r, 2*len(src))
	case Snappy:
		err = b.appendSnappy(src)
	case Zstd:
		err = b.appendZstd(src)
	default:
		return nil, corrupt("compression %s is unknown", c)
	}
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case err != nil:
		return nil, corrupt("%s: %v", c, err)
	}
	return b.data, nil
}

// appendStream reads r to its end, or to just past the limit.
func (b *buffer) appendStream(r io.Reader, expectedBytes int) error {
	b.grow(expectedBytes)
	for {
		if len(b.data) == cap(b.data) {
			b.grow(4096)
		}
		n, err := r.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		switch {
		case b.room() < 0:
			return errOverLimit
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
