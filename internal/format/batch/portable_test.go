package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func holding(c Codec, body []byte) []byte {
	return kafkaBatch(kmsg.RecordBatch{Attributes: int16(c), NumRecords: 1, Records: body})
}

// lz4Frame puts blocks behind a descriptor, whose last byte is the checksum that liblz4 gives it.
func lz4Frame(descriptor string, blocks ...[]byte) []byte {
	return slices.Concat([]byte(lz4Magic+descriptor), slices.Concat(blocks...), make([]byte, 4))
}

func lz4Block(flag uint32, data []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, flag|uint32(len(data))), data...)
}

const lz4Linked, lz4Plain = "\x40\x40\xc0", "\x60\x40\x82"

func TestWhatJavaCannotReadIsRefusedAndWhatIsStoredStaysReadable(t *testing.T) {
	one := kafkaEncoding([]Record{{Value: make([]byte, 20)}}) // ends with 21 zeros
	stored, head := lz4Block(lz4StoredBlock, one), one[:len(one)-20]
	// A match of 4 + extra zeros follows the head, and then the rest as literals.
	matching := func(extra int) []byte {
		rest := 20 - lz4MinMatch - extra
		return lz4Block(0, slices.Concat([]byte{byte(len(head)<<4 | extra)}, head, []byte{1, 0, byte(rest << 4)}, make([]byte, rest)))
	}
	oldXerial := xerial.Encode(nil, one)
	be.PutUint32(oldXerial[len(xerialMagic):], 0)
	for _, good := range [][]byte{lz4Frame(lz4Plain, stored), lz4Frame(lz4Plain, matching(11))} {
		testkit.Must(t, validate(holding(LZ4, good)))
	}
	for cause, data := range map[string][]byte{
		"linked blocks":              holding(LZ4, lz4Frame(lz4Linked, stored)),
		"reads only one":             holding(LZ4, slices.Concat(compress(LZ4, nil, one[:5]), compress(LZ4, nil, one[5:]))),
		"begin with a standard":      holding(LZ4, slices.Concat([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), lz4Frame(lz4Plain, stored))),
		"does not end with literals": holding(LZ4, lz4Frame(lz4Plain, matching(12))),
		"xerial header":              holding(Snappy, oldXerial),
	} {
		testkit.WantError(t, validate(data), ErrCorrupt, cause)
		if records, err := collect(data); err != nil || len(records) != 1 {
			t.Errorf("%s: a reader got %d records and %v", cause, len(records), err)
		}
	}
	testkit.WantError(t, validate(holding(LZ4, lz4Frame(lz4Plain, lz4Block(lz4StoredBlock, nil), stored))), ErrCorrupt, "block is empty")
}

func TestEveryOptionOfAnIndependentLZ4FrameIsAccepted(t *testing.T) {
	body := kafkaEncoding([]Record{{Value: prose(200_000)}})
	for _, option := range []lz4.Option{
		lz4.BlockSizeOption(lz4.Block64Kb), lz4.BlockSizeOption(lz4.Block4Mb), lz4.BlockChecksumOption(true),
		lz4.ChecksumOption(true), lz4.SizeOption(uint64(len(body))), lz4.CompressionLevelOption(lz4.Level5),
	} {
		var frame bytes.Buffer
		w := lz4.NewWriter(&frame)
		testkit.Must(t, w.Apply(option))
		_, err := w.Write(body)
		testkit.Must(t, errors.Join(err, w.Close()))
		if err := validate(holding(LZ4, frame.Bytes())); err != nil {
			t.Errorf("%v: %v", option, err)
		}
	}
}

func TestZstdTakesTheWindowOfLevel22AndNoMore(t *testing.T) {
	one := kafkaEncoding([]Record{{Value: []byte("v")}})
	withWindow := func(log byte) []byte {
		return holding(Zstd, slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, byte(len(one)<<3 | 1), 0, 0}, one))
	}
	if spent := costly.Allocated(func() { testkit.Must(t, validate(withWindow(27))) }); spent > 2*mib {
		t.Errorf("a window of 128 MiB cost %d bytes", spent)
	}
	testkit.WantError(t, validate(withWindow(28)), ErrCorrupt, "window of 268435456 bytes")
}

// prose compresses to about a third, and better with more effort.
func prose(size int) []byte {
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		fmt.Fprintf(&text, "order %d of shop %d is %s; ", i*i%9973, i%97, []string{"paid", "packed", "sent back"}[i*i%7%3])
	}
	return []byte(text.String()[:size])
}

func TestRecompressChangesOnlyTheCodec(t *testing.T) {
	records := []Record{{TimeMs: 7, Key: []byte("k"), Value: prose(100_000)}, {TimeMs: 3, Headers: []RecordHeader{{"name", nil}}}}
	for _, from := range allCodecs {
		data := build(Options{Codec: from, Producer: Producer{4, 5, 6}, Transactional: true}, records...)
		wantHeader, err := ParseHeader(data)
		testkit.Must(t, err)
		want, err := collect(data)
		testkit.Must(t, err)
		for _, to := range allCodecs {
			out, err := Recompress(data, Compression{Codec: to}, mib)
			testkit.Must(t, err)
			header, _, err := Validate(out, 0)
			testkit.Must(t, err)
			wantHeader.Attributes = transactionalBit | int16(to)
			if got, err := collect(out); err != nil || header != wantHeader || !reflect.DeepEqual(got, want) {
				t.Errorf("%s to %s: header %+v, want %+v; the records differ, or %v", from, to, header, wantHeader, err)
			}
			_, err = Recompress(data, Compression{Codec: to}, len(out)-1)
			testkit.WantError(t, err, ErrTooLarge, to.String())
		}
	}
}

func TestAHigherLevelMakesASmallerBatch(t *testing.T) {
	data := build(Options{Producer: NoProducer}, Record{Value: prose(100_000)})
	size := func(c Compression) int {
		out, err := Recompress(data, c, mib)
		testkit.Must(t, err)
		testkit.Must(t, validate(out))
		return len(out)
	}
	for codec, levels := range map[Codec][2]int{Gzip: {1, 9}, LZ4: {lz4FastLevel, 17}, Zstd: {-131072, 22}} {
		if low, high := size(Compression{codec, levels[0]}), size(Compression{codec, levels[1]}); high >= low {
			t.Errorf("%s makes %d bytes at level %d, and %d at %d", codec, low, levels[0], high, levels[1])
		}
	}
}

// Whatever our own encoder makes, at any level, must pass: the broker does not check what it recompresses.
func FuzzLZ4FramesOfOurOwnArePortable(f *testing.F) {
	for _, size := range []int{1, 12, 13, 65_535, 65_536, 65_537, 65_549} {
		f.Add(prose(size), uint8(0))
		f.Add(make([]byte, size), uint8(17))
	}
	f.Fuzz(func(t *testing.T, data []byte, level uint8) {
		_ = checkLZ4Frame(slices.Concat([]byte(lz4Magic+lz4Plain), data)) // It must not panic.
		if len(data) > 0 {
			testkit.Must(t, checkLZ4Frame(Compression{LZ4, int(level % 18)}.compress(nil, data)))
		}
	})
}
