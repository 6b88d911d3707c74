package kafka

import (
	"encoding/binary"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A few bytes on the wire can become a struct, or for an unknown tag a map, of a
// few hundred. So a request's items (topics, partitions, tags) are limited as well
// as its bytes. Produce, which alone can be large, is counted before it is
// decoded. kmsg allocates no array that the rest of the frame could not fill.
const (
	maxElements = 50_000
	// tagElements is what an unknown tag counts for.
	tagElements = 4
)

// walker steps over a request without allocating. Once it is bad it holds no more bytes.
type walker struct {
	rest     []byte
	flexible bool
	elements int
	bad      bool
}

func (w *walker) fail() { w.rest, w.bad = nil, true }

func (w *walker) take(count int) []byte {
	if count > len(w.rest) {
		w.fail()
		return nil
	}
	taken := w.rest[:count]
	w.rest = w.rest[count:]
	return taken
}

func (w *walker) uvarint() int {
	value, size := binary.Uvarint(w.rest)
	if size <= 0 || size > binary.MaxVarintLen32 || value >= 1<<31 {
		w.fail()
		return 0
	}
	w.rest = w.rest[size:]
	return int(value)
}

// length reads that of a string, an array or bytes, for which older versions use fixedBytes. Null is 0.
func (w *walker) length(fixedBytes int) int {
	if w.flexible {
		return max(w.uvarint()-1, 0)
	}
	switch b := w.take(fixedBytes); len(b) {
	case 2:
		return max(int(int16(binary.BigEndian.Uint16(b))), 0)
	case 4:
		return max(int(int32(binary.BigEndian.Uint32(b))), 0)
	}
	return 0
}

// repeat steps over count items of the given weight, and stops early once there are too many.
func (w *walker) repeat(count, weight int, item func()) {
	if count > len(w.rest) {
		w.fail()
		return
	}
	for w.elements += count * weight; count > 0 && !w.bad && w.elements <= maxElements; count-- {
		item()
	}
}

func (w *walker) tags() {
	if w.flexible {
		w.repeat(w.uvarint(), tagElements, func() {
			w.uvarint()
			w.take(w.uvarint())
		})
	}
}

// produce steps over a Produce request, up to version 12.
func (w *walker) produce(version int16) {
	if version >= 3 {
		w.take(w.length(2)) // transactional id
	}
	w.take(2 + 4) // acks, timeout
	w.repeat(w.length(4), 1, func() {
		w.take(w.length(2)) // topic
		w.repeat(w.length(4), 1, func() {
			w.take(4)           // partition
			w.take(w.length(4)) // records
			w.tags()
		})
		w.tags()
	})
	w.tags()
}

func countElements(request kmsg.Request) int { return elementsOf(reflect.ValueOf(request)) }

func elementsOf(v reflect.Value) (count int) {
	switch v.Kind() {
	case reflect.Pointer:
		return elementsOf(v.Elem())
	case reflect.Map:
		return v.Len() * tagElements
	case reflect.Struct:
		for i := range v.NumField() {
			count += elementsOf(v.Field(i))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return 0
		}
		for i := range v.Len() {
			count += 1 + elementsOf(v.Index(i))
		}
	}
	return count
}
