package kafka

import "encoding/binary"

// These are the plain fields of a handler's layout.
var (
	i8, i16, i32, i64, id128 = fixed(1), fixed(2), fixed(4), fixed(8), fixed(16)
	text, blob               = sized(2), sized(4)
)

// field steps over one field of a request.
type field func(*walker)

func fixed(bytes int) field { return func(w *walker) { w.take(bytes) } }

// sized is a string or bytes, whose length takes lengthBytes in versions that are not flexible.
func sized(lengthBytes int) field { return func(w *walker) { w.take(w.length(lengthBytes)) } }

func array(item field) field { return func(w *walker) { w.repeat(w.length(4), item) } }

func structs(fields ...field) field { return array(func(w *walker) { w.structure(fields) }) }

// nullable is a struct behind a byte that is -1 if it is absent.
func nullable(fields ...field) field {
	return func(w *walker) {
		if marker := w.take(1); len(marker) == 1 && int8(marker[0]) != -1 {
			w.structure(fields)
		}
	}
}

func since(version int16, f field) field {
	return func(w *walker) {
		if w.version >= version {
			f(w)
		}
	}
}

func until(version int16, f field) field {
	return func(w *walker) {
		if w.version <= version {
			f(w)
		}
	}
}

// A few bytes on the wire can become a struct of dozens, or for a tag a map of
// hundreds. So a request's elements (topics, partitions, tags) are limited as well as its bytes.
const (
	maxElements = 50_000
	// tagElements is what a tag counts for, besides one for each of its bytes, which may hold more tags.
	tagElements = 4
)

// walker steps over a request and counts its elements, without allocating. Once it is bad it holds no more bytes.
type walker struct {
	rest     []byte
	version  int16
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

// length reads that of a string, an array or bytes. Null is 0.
func (w *walker) length(lengthBytes int) int {
	if w.flexible {
		return max(w.uvarint()-1, 0)
	}
	switch b := w.take(lengthBytes); len(b) {
	case 2:
		return max(int(int16(binary.BigEndian.Uint16(b))), 0)
	case 4:
		return max(int(int32(binary.BigEndian.Uint32(b))), 0)
	}
	return 0
}

// repeat stops early once there are too many elements.
func (w *walker) repeat(count int, item field) {
	if count > len(w.rest) {
		w.fail()
		return
	}
	for w.elements += count; count > 0 && !w.bad && w.elements <= maxElements; count-- {
		item(w)
	}
}

func (w *walker) structure(fields []field) {
	for _, f := range fields {
		f(w)
	}
	w.tags()
}

func (w *walker) tags() {
	if w.flexible {
		w.repeat(w.uvarint(), func(w *walker) {
			w.uvarint()
			w.elements += tagElements - 1 + len(w.take(w.uvarint()))
		})
	}
}
