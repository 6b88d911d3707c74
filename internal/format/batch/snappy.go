package batch

import (
	"bytes"
	"io"

	"github.com/klauspost/compress/snappy"
)

// Kafka's Java client wraps snappy in xerial's framing: this magic, two int32
// versions, then blocks that each follow an int32 length. Other clients send
// one bare block.
const (
	xerialMagic       = "\x82SNAPPY\x00"
	xerialHeaderBytes = len(xerialMagic) + 8
)

// maxSnappyRatio is above what snappy can reach: its best element makes 64 bytes of 3.
const maxSnappyRatio = 22

func isXerial(src []byte) bool {
	return len(src) >= xerialHeaderBytes && bytes.HasPrefix(src, []byte(xerialMagic))
}

func (b *buffer) appendSnappy(src []byte) error {
	if !isXerial(src) {
		return b.appendSnappyBlock(src)
	}
	for src = src[xerialHeaderBytes:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := b.appendSnappyBlock(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func (b *buffer) appendSnappyBlock(block []byte) error {
	n, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return err
	case n > b.room():
		return errOverLimit
	case n > maxSnappyRatio*len(block):
		return snappy.ErrCorrupt
	}
	b.grow(n)
	start := len(b.data)
	b.data = b.data[:start+n]
	// The default decoder also takes S2's extensions, which other consumers cannot read.
	_, err = snappy.DecodeStrict(b.data[start:], block)
	return err
}
