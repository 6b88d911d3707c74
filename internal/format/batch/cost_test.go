package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

const mib = 1 << 20

func validate(data []byte) error {
	_, _, err := Validate(data, 0)
	return err
}

func TestHeadersAndRecordsPastTheirLimitsAreRefusedByName(t *testing.T) {
	testkit.Must(t, validate(costly.ManyHeaders("k", MaxHeaders)))
	testkit.WantError(t, validate(costly.ManyHeaders("k", MaxHeaders+1)), ErrTooLarge, "65537 headers", "limit is 65536")
	testkit.WantError(t, validate(costly.Batch(0, MaxRecords+1, nil)), ErrTooLarge, "2000001 records", "limit is 2000000")
}

func TestReadingBuildsNoHeaders(t *testing.T) {
	const headers = 500_000
	data := costly.ManyHeaders("k", headers)
	for name, read := range map[string]func(visit func(RecordView, error) bool){
		"Records": Records(data),
		"Scan":    Scan(data),
		"Filter": func(visit func(RecordView, error) bool) {
			_, err := Filter(data, func(r RecordView) bool { return visit(r, nil) })
			testkit.Must(t, err)
		},
	} {
		found := 0
		spent := costly.Allocated(func() {
			read(func(r RecordView, err error) bool {
				testkit.Must(t, err)
				found += r.Headers.Len()
				return true
			})
		})
		if found != headers || spent > 2*mib {
			t.Errorf("%s found %d headers in 1 MB, and allocated %d bytes", name, found, spent)
		}
	}
}

func TestDecompressionAllocatesInProportionToWhatItMakes(t *testing.T) {
	for name, tc := range map[string]struct {
		data      []byte
		want      error
		mostBytes int
	}{
		"4,000 zstd frames, 1 MB in all": {costly.ManyFrames("k", 4000), nil, 8 * mib},
		"zstd of no stated size, 8 MiB":  {costly.LargeValue("k", 8*mib), nil, 9 * mib},
		"zstd that states 60 MiB and has 2 KB": {
			costly.Batch(costly.Zstd, 1, slices.Concat([]byte("\x28\xb5\x2f\xfd\xa0\x00\x00\xc0\x03\x01\x40\x00"), make([]byte, 2048))), ErrCorrupt, mib,
		},
		"snappy that states 60 MiB and has nothing": {costly.Batch(int16(Snappy), 1, binary.AppendUvarint(nil, 60*mib)), ErrCorrupt, mib},
		"zstd frames that pass the limit together": {
			costly.Batch(costly.Zstd, 1, bytes.Repeat(costly.ZstdFrame(nil, 60*mib), 2)), ErrTooLarge, 150 * mib,
		},
	} {
		var err error
		if spent := costly.Allocated(func() { err = validate(tc.data) }); !errors.Is(err, tc.want) || spent > tc.mostBytes {
			t.Errorf("%s: %v, after allocating %d bytes", name, err, spent)
		}
	}
}

func TestOnlyLargeScansWaitForALargeScratch(t *testing.T) {
	holding := func(valueBytes int) (slots int) {
		for _, err := range Scan(costly.LargeValue("k", valueBytes)) {
			testkit.Must(t, err)
			slots = len(largeSlots)
		}
		return slots
	}
	testkit.WantEqual(t, "large slots", []int{holding(mib), holding(5 * mib), len(largeSlots), len(scratchSlots)}, 0, 1, 0, 0)
}

func FuzzZstdFramesAgreeWithTheLibrary(f *testing.F) {
	checked, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	testkit.Must(f, err)
	skippable := []byte("\x50\x2a\x4d\x18\x02\x00\x00\x00ab")
	text := bytes.Repeat([]byte("some text "), 100)
	f.Add(slices.Concat(skippable, checked.EncodeAll(text, nil), costly.ZstdFrame(text[:9], 300_000), compress(Zstd, nil, text), skippable))
	f.Add(costly.ManyFrames("k", 3)[HeaderBytes:])
	whole := newZstdReader(false)
	f.Fuzz(func(t *testing.T, src []byte) {
		got, err := new(buffer).decompress(Zstd, src)
		if err != nil {
			// The library overlooks some stray bytes at the end, and other readers do not.
			if want, wantErr := whole.DecodeAll(src, nil); wantErr == nil && !endsInStrayBytes(src) {
				t.Fatalf("%v, where the library makes %d bytes", err, len(want))
			}
		} else if want, wantErr := whole.DecodeAll(src, nil); wantErr != nil || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes, where the library makes %d and %v", len(got), len(want), wantErr)
		}
	})
}

func endsInStrayBytes(src []byte) bool {
	for len(src) >= 4 {
		f, err := measureZstdFrame(src)
		if err != nil {
			return false
		}
		src = src[f.bytes:]
	}
	return len(src) > 0
}

func BenchmarkTenfold(b *testing.B) {
	records := func(count int, value string, headers int) []Record {
		all := make([]Record, count)
		for i := range all {
			all[i] = Record{Value: fmt.Appendf(nil, "%.*s", len(value), fmt.Sprint(i*7919, value)), Headers: make([]RecordHeader, headers)}
		}
		return all
	}
	event := `{"sensor":"north-12","reading":17.25,"unit":"celsius","site":"mill","status":"ok","version":3}`
	// inPieces compresses every 16 bytes of a batch's records by themselves.
	inPieces := func(c Codec, piece func([]byte) []byte) func(int) []byte {
		return func(count int) []byte {
			var body []byte
			for part := range slices.Chunk(build(Options{}, records(count, event, 0)...)[HeaderBytes:], 16) {
				body = append(body, piece(part)...)
			}
			return costly.Batch(int16(c), int32(count), body)
		}
	}
	lz4Writer := func(out *bytes.Buffer) *lz4.Writer {
		w := lz4.NewWriter(out)
		testkit.Must(b, w.Apply(lz4.BlockSizeOption(lz4.Block4Mb)))
		return w
	}
	measure := func(name string, usual int, batchOf func(size int) []byte) {
		costly.Tenfold(b, name, usual, func(size int) func() {
			data := batchOf(size)
			return func() {
				testkit.Must(b, validate(data))
				for _, err := range Records(data) {
					if err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
	for _, c := range allCodecs {
		measure(c.String(), 1000, func(n int) []byte { return build(Options{Codec: c}, records(n, event, 0)...) })
	}
	measure("empty records", 100_000, func(n int) []byte { return build(Options{Codec: Zstd}, records(n, "", 0)...) })
	measure("headers", 6000, func(n int) []byte { return costly.ManyHeaders("k", n) })
	measure("zstd zeros", 6*mib, func(n int) []byte { return costly.LargeValue("k", n) })
	measure("zstd frames", 2000, func(n int) []byte { return costly.ManyFrames("k", n) })
	measure("gzip members", 100, inPieces(Gzip, func(part []byte) []byte { return compress(Gzip, nil, part) }))
	measure("lz4 frames of 4 MiB blocks", 100, inPieces(LZ4, func(part []byte) []byte {
		var out bytes.Buffer
		w := lz4Writer(&out)
		_, err := w.Write(part)
		testkit.Must(b, err, w.Close())
		return out.Bytes()
	}))
	measure("xerial blocks", 1000, func(n int) []byte {
		blocks := inPieces(Snappy, func(part []byte) []byte { return xerial.Encode(nil, part)[xerialHeaderBytes:] })(n)[HeaderBytes:]
		return costly.Batch(int16(Snappy), int32(n), slices.Concat(xerial.Encode(nil, []byte{0})[:xerialHeaderBytes], blocks))
	})
}
