package batch

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// The sizes of a frame's parts (RFC 8878, 3.1.1).
const (
	zstdBlockHeaderBytes = 3
	zstdChecksumBytes    = 4
	zstdMaxBlockBytes    = 128 << 10
)

// zstdMaxWindowBytes is the window that level 22 declares, and the most that Java's client reads. The library has
// one limit for the window and the output. No window is allocated, and appendZstdFrame bounds the output.
const zstdMaxWindowBytes = 128 << 20

// The kinds of block that are not compressed.
const (
	zstdRawBlock = iota
	zstdRLEBlock
)

var (
	zstdReaders = sync.Pool{New: func() any { return newZstdReader(false) }}
	// cappedZstdReaders stop at the capacity of the buffer that they are given.
	cappedZstdReaders = sync.Pool{New: func() any { return newZstdReader(true) }}
)

func newZstdReader(capped bool) *zstd.Decoder {
	r, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(zstdMaxWindowBytes), zstd.WithDecodeAllCapLimit(capped))
	must(err)
	return r
}

// appendZstd gives the library one frame at a time, with room for it. Given them all,
// it copies the output so far for every frame, and a batch can have 100,000 frames.
func (b *buffer) appendZstd(src []byte) error {
	for len(src) > 0 {
		f, err := measureZstdFrame(src)
		if err != nil {
			return err
		}
		if err := b.appendZstdFrame(src[:f.bytes], f); err != nil {
			return err
		}
		src = src[f.bytes:]
	}
	return nil
}

func (b *buffer) appendZstdFrame(src []byte, f zstdFrame) (err error) {
	readers := &zstdReaders
	switch {
	case f.WindowSize > zstdMaxWindowBytes:
		return fmt.Errorf("the frame has a window of %d bytes, and Kafka's Java client reads at most %d", f.WindowSize, zstdMaxWindowBytes)
	case f.HasFCS && f.FrameContentSize > uint64(b.room()):
		return errOverLimit
	case f.HasFCS && f.FrameContentSize > uint64(f.mostContent):
		return zstd.ErrFrameSizeMismatch
	case f.HasFCS:
		b.grow(int(f.FrameContentSize))
	case len(b.data) == 0 && f.mostContent <= 2*zstdMaxBlockBytes:
		// Java's small batches state no size, and are far smaller than their blocks could be.
	default:
		b.grow(f.mostContent)
		readers = &cappedZstdReaders
	}
	r := readers.Get().(*zstd.Decoder)
	defer readers.Put(r)
	b.data, err = r.DecodeAll(src, b.data)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || b.room() < 0 {
		return errOverLimit
	}
	return err
}

// zstdFrame is what the headers of a frame and of its blocks tell.
type zstdFrame struct {
	zstd.Header
	bytes int
	// mostContent is as much as its blocks can decompress to, or some figure past the limit.
	mostContent int
}

// measureZstdFrame steps over the frame that src begins with.
func measureZstdFrame(src []byte) (f zstdFrame, _ error) {
	if err := f.Decode(src); err != nil {
		return f, err
	}
	end := int64(f.HeaderSize) + int64(f.SkippableSize)
	for last := f.Skippable; !last; {
		if end+zstdBlockHeaderBytes > int64(len(src)) {
			return f, io.ErrUnexpectedEOF
		}
		// From the low end: last (1 bit), kind (2), size (21).
		header := int(src[end]) | int(src[end+1])<<8 | int(src[end+2])<<16
		stored, content := header>>3, zstdMaxBlockBytes
		switch header >> 1 & 3 {
		case zstdRawBlock:
			content = stored
		case zstdRLEBlock:
			stored, content = 1, stored
		}
		end += int64(zstdBlockHeaderBytes + stored)
		f.mostContent = min(f.mostContent+content, MaxDecompressedBytes+1)
		last = header&1 != 0
	}
	if f.HasCheckSum {
		end += zstdChecksumBytes
	}
	if end > int64(len(src)) {
		return f, io.ErrUnexpectedEOF
	}
	f.bytes = int(end)
	return f, nil
}
