package batch

import (
	"bytes"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
)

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
