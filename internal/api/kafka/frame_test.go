package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func frameOf(request kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, correlationID)
}

// populate gives every field a value, and every array two items.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(99, []byte("?"))
			return
		}
		for i := range v.NumField() {
			populate(v.Field(i))
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		populate(v.Index(0))
		populate(v.Index(1))
	case reflect.String:
		v.SetString("abc")
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt(77)
	}
}

// everyRequest returns a full request for each version of each API that is served.
func everyRequest() (requests []kmsg.Request) {
	for key, h := range apis {
		for version := h.minVersion; version <= h.maxVersion; version++ {
			request := kmsg.RequestForKey(key)
			populate(reflect.ValueOf(request).Elem())
			request.SetVersion(version)
			requests = append(requests, request)
		}
	}
	slices.SortFunc(requests, func(a, b kmsg.Request) int { return bytes.Compare(frameOf(a, 0)[4:], frameOf(b, 0)[4:]) })
	return requests
}

// decodedElements counts what kmsg allocated for.
func decodedElements(v reflect.Value) (count int) {
	switch v.Kind() {
	case reflect.Pointer:
		return decodedElements(v.Elem())
	case reflect.Map:
		return v.Len()
	case reflect.Struct:
		for i := range v.NumField() {
			count += decodedElements(v.Field(i))
		}
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			count += 1 + decodedElements(v.Index(i))
		}
	}
	return count
}

func TestLayoutsMatchWhatKmsgEncodes(t *testing.T) {
	for _, request := range everyRequest() {
		name := fmt.Sprintf("%s v%d", kmsg.NameForKey(request.Key()), request.GetVersion())
		h, ok := apis[request.Key()]
		w := walker{rest: request.AppendTo(nil), version: request.GetVersion(), flexible: request.IsFlexible()}
		w.structure(h.layout)
		if !ok || w.bad || len(w.rest) > 0 {
			t.Errorf("%s: has a layout: %t; ran out of bytes: %t; bytes left: %d", name, ok, w.bad, len(w.rest))
		}
	}
}

func TestATruncatedRequestIsRefused(t *testing.T) {
	for _, request := range everyRequest() {
		frame := frameOf(request, 1)
		for size := preambleBytes; size < len(frame); size++ {
			if _, err := measure(parsePreamble(frame), frame[:size]); !errors.Is(err, errBadFrame) {
				t.Fatalf("%d of the %d bytes of %T v%d gave %v", size, len(frame), request, request.GetVersion(), err)
			}
		}
	}
}

func TestARequestThatWouldSwellIsRefusedBeforeItIsDecoded(t *testing.T) {
	tagged := &kmsg.MetadataRequest{Version: 9, Topics: make([]kmsg.MetadataRequestTopic, maxElements/2)}
	for i := range tagged.Topics {
		tagged.Topics[i].UnknownTags.Set(1, nil)
	}
	for _, request := range []kmsg.Request{
		tagged,
		&kmsg.DeleteGroupsRequest{Version: 2, Groups: make([]string, 10*maxElements)},
		&kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, 10*maxElements)}}},
	} {
		frame := frameOf(request, 1)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := measure(parsePreamble(frame), frame)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errBadFrame) || allocated > uint64(len(frame)) {
			t.Errorf("%T of %d bytes: got %v after allocating %d bytes", request, len(frame), err, allocated)
		}
	}
}

// FuzzFraming checks that no bytes panic the decoder, and that kmsg never allocates for more elements than were counted.
func FuzzFraming(f *testing.F) {
	for _, request := range everyRequest() {
		f.Add(frameOf(request, 1))
	}
	server := NewServer(Config{})
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) < preambleBytes || checkSize(frame) != nil {
			return
		}
		p := parsePreamble(frame)
		if h, err := server.handlerFor(p); err != nil || p.version > h.maxVersion {
			return
		}
		m, err := measure(p, frame[:min(len(frame), p.frameBytes)])
		if err == nil {
			err = m.decode()
		}
		if err != nil && !errors.Is(err, errBadFrame) {
			t.Fatal(err)
		}
		if decoded := decodedElements(reflect.ValueOf(m.request)); decoded > min(m.elements, maxElements) {
			t.Fatalf("counted %d elements, and kmsg made %d", m.elements, decoded)
		}
	})
}
