package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// checkPortable refuses compressed records that the decoders here can read and Kafka's Java client cannot.
// Were they stored, every Java consumer would stop at their offset. Readers do not call it, since 0.1.0 stored such batches.
// The decoder of zstd has Java's limit on the window itself.
func checkPortable(c Codec, src []byte) (err error) {
	if c == LZ4 {
		err = checkLZ4Frame(src)
	} else if c == Snappy && isXerial(src) && int32(be.Uint32(src[len(xerialMagic):])) < 1 {
		err = errors.New("the version in the xerial header is below 1")
	}
	if err != nil {
		return corrupt("%s: %v", c, err)
	}
	return nil
}

// The parts of an LZ4 frame (lz4_Frame_format.md), whose integers are little-endian.
const (
	lz4Magic = "\x04\x22\x4d\x18"

	// Bits of the descriptor's first byte.
	lz4Version         = 0x40
	lz4Independent     = 0x20
	lz4BlockChecksums  = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04

	lz4SizeCodeBits = 0x70
	lz4StoredBlock  = 1 << 31

	// A block that has a match ends with lz4LastLiterals or more, and no match begins in the last lz4MatchMargin bytes of the reader's buffer.
	lz4LastLiterals = 5
	lz4MatchMargin  = 12
	lz4MinMatch     = 4
)

// checkLZ4Frame wants exactly one frame of independent blocks. It leaves checksums and matches to the decoder.
func checkLZ4Frame(src []byte) error {
	const descriptorBytes = 3 // flags, block size and checksum
	src, ok := bytes.CutPrefix(src, []byte(lz4Magic))
	if !ok || len(src) < descriptorBytes {
		return errors.New("the records do not begin with a standard frame")
	}
	flags, sizeCode := src[0], src[1]
	switch {
	case flags&lz4Independent == 0:
		return errors.New("the frame has linked blocks, which Kafka's Java client cannot read: compress with independent blocks")
	case flags&^(lz4BlockChecksums|lz4ContentSize|lz4ContentChecksum) != lz4Version|lz4Independent || sizeCode&^lz4SizeCodeBits != 0 || sizeCode < 0x40:
		return errors.New("the frame names a dictionary, another version or a reserved value")
	}
	optional := func(flag byte, size int) int {
		if flags&flag == 0 {
			return 0
		}
		return size
	}
	maxBlockBytes := 1 << (8 + 2*(sizeCode>>4))
	for at := descriptorBytes + optional(lz4ContentSize, 8); at+4 <= len(src); {
		word := binary.LittleEndian.Uint32(src[at:])
		size := int(word &^ lz4StoredBlock)
		at += 4
		switch {
		case word == 0 && len(src) > at+optional(lz4ContentChecksum, 4):
			return errors.New("bytes follow the frame, and Kafka's Java client reads only one")
		case word == 0 && len(src) == at+optional(lz4ContentChecksum, 4):
			return nil
		case word == 0 || size > len(src)-at:
			return io.ErrUnexpectedEOF
		case size == 0 || size > maxBlockBytes:
			return errors.New("a block is empty, or larger than the frame allows")
		case word&lz4StoredBlock == 0 && !lz4BlockEndsWell(src[at:at+size], maxBlockBytes):
			return errors.New("a block is empty, or does not end with literals as the format requires")
		}
		at += size + optional(lz4BlockChecksums, 4)
	}
	return io.ErrUnexpectedEOF
}

// lz4BlockEndsWell checks the rules for the end of a block (lz4_Block_format.md), which liblz4 enforces and our decoder does not.
// A sequence is a token with two lengths, the literals, and then, unless it is the last, a match's offset.
func lz4BlockEndsWell(block []byte, maxBlockBytes int) bool {
	at, made := 0, 0
	length := func(n int) int {
		for more := n == 15; more && at < len(block); at++ {
			n += int(block[at])
			more = block[at] == 255
		}
		return n
	}
	for at < len(block) {
		token := int(block[at])
		at++
		literals := length(token >> 4)
		at += literals
		if at == len(block) {
			return literals >= lz4LastLiterals || made == 0 && literals > 0
		}
		if made+literals > maxBlockBytes-lz4MatchMargin {
			return false
		}
		at += 2
		made += literals + lz4MinMatch + length(token&15)
	}
	return false
}
