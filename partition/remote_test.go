package partition

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
)

const remoteValueBytes = 1000

// allRemote returns a partition whose batches, one record and one millisecond each, are only in the store.
func allRemote(t *testing.T, batches, perObject int) *replica {
	return remoteUpTo(t, batches, perObject, int64(batches))
}

func remoteUpTo(t *testing.T, batches, perObject int, localStart int64) *replica {
	r := newReplica(t, nil)
	r.useTier(new(memstore.Store), tier.ReadBytes)
	t.Cleanup(func() { r.tier.Close() })
	for i := range int64(batches) {
		r.commit(appendCommand(epochMs+i, i, 0), encode(batch.Options{Producer: batch.NoProducer}, remoteValueBytes, i))
		if (i+1)%int64(perObject) != 0 {
			continue
		}
		r.mustCommit(r.pack(perObject * 2 * remoteValueBytes))
		extents, err := r.tier.NextPage(ctx, r.Tiers().Roots, 0)
		if testkit.Must(t, err); extents != nil {
			r.mustCommit(r.page(extents))
		}
	}
	r.dropLocalBefore(localStart)
	r.useTier(r.store, tier.ReadBytes)
	return r
}

func TestASeekTakesThreeRequestsAndTheStateDoesNotGrowWithTheObjects(t *testing.T) {
	r := allRemote(t, 3000, 1)
	if bytes := len(r.checkpoint().State); bytes > 5000 {
		t.Errorf("with 3,000 objects the state takes %d bytes", bytes)
	}
	for _, offset := range []int64{0, 1023, 1024, 2500, 2999} {
		for clock, timeMs := range map[Clock]int64{AppendTime: epochMs + offset, EventTime: offset} {
			r.useTier(r.store, tier.ReadBytes)
			before := r.store.Requests(memstore.Read)
			hit, err := r.Seek(ctx, r, clock, timeMs)
			if requests := r.store.Requests(memstore.Read) - before; err != nil || hit.Offset != offset || requests > 3 {
				t.Errorf("clock %d, offset %d: found %+v and %v in %d requests", clock, offset, hit, err, requests)
			}
		}
	}
}

func TestASearchForALocalRecordDoesNotAskTheStoreThoughItsPageHasRemoteOnes(t *testing.T) {
	r := remoteUpTo(t, 100, 1, 40)
	before := r.store.Requests(memstore.Read)
	for clock, timeMs := range map[Clock]int64{AppendTime: epochMs + 40, EventTime: 40} {
		if hit, err := r.Seek(ctx, r, clock, timeMs); err != nil || hit.Offset != 40 {
			t.Errorf("clock %d: found %+v and %v", clock, hit, err)
		}
	}
	if tail, err := r.TailFrom(ctx, r, 40); err != nil || tail.Records != 60 {
		t.Errorf("the tail is %+v (%v)", tail, err)
	}
	if hit, err := r.SeekLatestEvent(ctx, r); err != nil || hit.Offset != 99 {
		t.Errorf("the latest is %+v (%v)", hit, err)
	}
	if requests := r.store.Requests(memstore.Read) - before; requests != 0 {
		t.Errorf("they made %d requests", requests)
	}
}

func TestAMissingOrDamagedObjectIsAnErrorThatNamesItsOffsets(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"missing":   func([]byte) []byte { return nil },
		"cut short": func(data []byte) []byte { return data[:len(data)-1] },
		"a bit of a block": func(data []byte) []byte {
			data[100] ^= 1
			return data
		},
	} {
		r := allRemote(t, 3, 1)
		second := slices.Sorted(maps.Keys(r.store.Objects()))[1]
		if data := damage(slices.Clone(r.store.Objects()[second])); data == nil {
			testkit.Must(t, r.store.Delete(ctx, second))
		} else {
			testkit.Must(t, r.store.Put(ctx, second, data))
		}
		for offset := range int64(3) {
			result, err := r.Partition.Read(ctx, r, ReadRequest{Offset: offset, MaxBytes: 1 << 20})
			if offset == 1 && (errcode.CodeOf(err) != errcode.DataDamaged || !strings.Contains(err.Error(), "offsets 1 to 1") || !strings.Contains(err.Error(), second)) {
				t.Errorf("%s: got %v", name, err)
			} else if offset != 1 && (err != nil || result.Next != offset+1) {
				t.Errorf("%s: offset %d gave %v, up to %d", name, offset, err, result.Next)
			}
		}
	}
}

func TestAReadThatMustNotWaitIsWokenAndHearsOfAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, down := allRemote(t, 2, 1), true
		r.store.Intercept(func(_ context.Context, _ memstore.Op, _ string, do func() error) error {
			if time.Sleep(time.Second); down {
				return errors.New("the store is down")
			}
			return do()
		})
		read := func() (ReadResult, error) {
			for {
				changed, began := r.Changed(), time.Now()
				result, err := r.Partition.Read(ctx, r, ReadRequest{NoWait: true})
				if time.Since(began) > 0 {
					t.Fatal("the read waited")
				} else if !result.Cold {
					return result, err
				}
				<-changed
			}
		}
		if _, err := read(); errcode.CodeOf(err) != errcode.Unavailable || !strings.Contains(err.Error(), "the store is down") {
			t.Fatalf("got %v", err)
		}
		time.Sleep(time.Minute)
		down = false
		if result, err := read(); err != nil || result.Next != 1 {
			t.Fatalf("got %v, up to %d", err, result.Next)
		}
	})
}

func TestReadersFetchAheadAndDoNotEvictEachOther(t *testing.T) {
	const batches, perObject, latency = 1280, 16, 30 * time.Millisecond
	const nodes = batches + batches/perObject + 1 // a block each, the indexes and a page
	const window = 24 + 3                         // the blocks and indexes that each may fetch beyond its end
	for _, readers := range []int{1, 10, 40} {
		t.Run(fmt.Sprint(readers), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := allRemote(t, batches, perObject)
				r.useTier(r.store, 1<<20)
				r.store.Intercept(func(_ context.Context, _ memstore.Op, _ string, do func() error) error {
					time.Sleep(latency)
					return do()
				})
				before, began, done := r.store.Requests(memstore.Read), time.Now(), make(chan error)
				for i := range readers {
					go func() {
						var err error
						for offset, end := int64(i*batches/readers), int64((i+1)*batches/readers); offset < end && err == nil; {
							var result ReadResult
							result, err = r.Partition.Read(ctx, r, ReadRequest{Offset: offset})
							offset = result.Next
						}
						done <- err
					}()
				}
				for range readers {
					testkit.Must(t, <-done)
				}
				if requests, took := r.store.Requests(memstore.Read)-before, time.Since(began); requests > nodes+(readers-1)*window || took > nodes/5*latency {
					t.Errorf("%d nodes took %d requests and %d round trips", nodes, requests, took/latency)
				}
			})
		})
	}
}

func TestALeasedBlockOutlastsItsEviction(t *testing.T) {
	const batches, perObject = 1500, 300
	r := allRemote(t, batches, perObject)
	r.useTier(r.store, 100_000)
	read := func(offset int64) ReadResult {
		result, err := r.Partition.Read(ctx, r, ReadRequest{Offset: offset, MaxBytes: 40_000, Leased: true})
		testkit.Must(t, err)
		return result
	}
	held := read(0)
	if held.Lease.Bytes() == 0 {
		t.Fatal("the batches were copied")
	}
	want := slices.Clone(held.Batches[0].Data)
	for offset := held.Next; offset < batches; {
		result := read(offset)
		offset = result.Next
		result.Lease.Release()
	}
	if !slices.Equal(held.Batches[0].Data, want) {
		t.Error("a batch changed under its lease")
	}
}
