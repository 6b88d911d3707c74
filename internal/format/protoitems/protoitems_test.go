package protoitems

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// everyMessage has those of clients, of peers and of the disk.
func everyMessage() (all []protoreflect.MessageType) {
	protoregistry.GlobalTypes.RangeMessages(func(m protoreflect.MessageType) bool {
		if strings.HasPrefix(string(m.Descriptor().FullName()), "millpond.") {
			all = append(all, m)
		}
		return true
	})
	slices.SortFunc(all, func(a, b protoreflect.MessageType) int {
		return strings.Compare(string(a.Descriptor().FullName()), string(b.Descriptor().FullName()))
	})
	return all
}

// decodedItems counts the same as Count, in what the library has built.
func decodedItems(m protoreflect.Message) (items int) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			items += value.Map().Len()
		case field.IsList():
			items += value.List().Len()
			for i := 0; field.Message() != nil && i < value.List().Len(); i++ {
				items += decodedItems(value.List().Get(i).Message())
			}
		case field.Message() != nil:
			items += 1 + decodedItems(value.Message())
		}
		return true
	})
	return items
}

// eachList encodes, for every list or map at any depth of a message, a message with so many elements there.
func eachList(m protoreflect.MessageDescriptor, count int, visit func(encoded []byte)) {
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		switch {
		case field.IsMap():
			var entries []byte
			for key := range byte(count) {
				entry := costly.Nested(1, []byte{key})
				if field.MapKey().Kind() != protoreflect.StringKind {
					entry = []byte{1 << 3, key}
				}
				entries = append(entries, costly.Nested(field.Number(), entry)...)
			}
			visit(entries)
			continue
		case field.IsPacked() && field.Kind() == protoreflect.Fixed64Kind:
			visit(costly.Nested(field.Number(), make([]byte, 8*count)))
		case field.IsPacked():
			visit(costly.Nested(field.Number(), bytes.Repeat([]byte{0x80, 1}, count)))
			visit(bytes.Repeat(append(protowire.AppendTag(nil, field.Number(), protowire.VarintType), 0), count))
		case field.IsList():
			visit(costly.Empty(field.Number(), count))
		}
		if field.Message() != nil {
			eachList(field.Message(), count, func(encoded []byte) { visit(costly.Nested(field.Number(), encoded)) })
		}
	}
}

func TestEveryListOfEveryMessageIsCountedExactly(t *testing.T) {
	const elements = 20
	lists := 0
	for _, kind := range everyMessage() {
		eachList(kind.Descriptor(), elements, func(encoded []byte) {
			lists++
			m := kind.New()
			testkit.Must(t, proto.Unmarshal(encoded, m.Interface()))
			want := decodedItems(m)
			got, err := Count(encoded, m.Interface(), want)
			if _, tooMany := Count(encoded, m.Interface(), want-1); got != want || want < elements || err != nil || !errors.Is(tooMany, ErrTooMany) {
				t.Errorf("%s % x: counted %d of %d, with %v, and one over the limit gave %v", kind.Descriptor().FullName(), encoded, got, want, err, tooMany)
			}
		})
	}
	if lists < 300 {
		t.Fatalf("only %d lists were tried", lists)
	}
}

func TestTooManyItemsAreRefusedWithoutBeingBuilt(t *testing.T) {
	encoded, m := costly.Empty(6, 3_000_000), new(api.ProduceRequest)
	for limit, decode := range map[string]func() error{
		"limit of 500000":  func() error { return Unmarshal(encoded, m, MaxRequest) },
		"limit of 2000000": func() error { return UnmarshalOwn(encoded, m) },
	} {
		var err error
		if spent := costly.Allocated(func() { err = decode() }); spent > 1<<20 {
			t.Errorf("the refusal allocated %d bytes", spent)
		}
		testkit.WantError(t, err, ErrTooMany, "ProduceRequest", limit)
	}
}

func TestWhatMillpondWritesHasNoFixedLimit(t *testing.T) {
	groups := bytes.Repeat(costly.Nested(1, []byte("groupA")), freeItems+1)
	replicas := costly.Nested(4, make([]byte, 3*freeItems))
	testkit.Must(t, CheckOwn(groups, new(api.ListGroupsResponse)), CheckOwn(replicas, new(api.Partition)))
}

// Even a decoder that fails has spent memory on what came before the fault.
func FuzzNoMoreIsBuiltThanWasCounted(f *testing.F) {
	kinds := everyMessage()
	for i := 0; i < len(kinds); i += 10 {
		eachList(kinds[i].Descriptor(), 2, func(encoded []byte) { f.Add(uint16(i), encoded) })
	}
	f.Fuzz(func(t *testing.T, kind uint16, encoded []byte) {
		m := kinds[int(kind)%len(kinds)].New()
		counted, err := Count(encoded, m.Interface(), math.MaxInt32)
		testkit.Must(t, err)
		_ = proto.Unmarshal(encoded, m.Interface())
		if built := decodedItems(m); built > counted {
			t.Fatalf("%d items were counted in a %s, and %d built", counted, m.Descriptor().Name(), built)
		}
	})
}

func BenchmarkTenfold(b *testing.B) {
	measure := func(name string, usual int, messageOf func(size int) proto.Message) {
		costly.Tenfold(b, name, usual, func(size int) func() {
			m := messageOf(size)
			encoded, err := proto.Marshal(m)
			testkit.Must(b, err)
			return func() {
				into := m.ProtoReflect().New().Interface()
				_, err := Count(encoded, into, MaxRequest)
				testkit.Must(b, err, proto.Unmarshal(encoded, into))
			}
		})
	}
	const topicID = "7d3c0b0e-3f0a-4c56-9d53-2f1f6a7b8c9d"
	measure("Produce", 1000, func(n int) proto.Message {
		return &api.ProduceRequest{Records: slices.Repeat([]*api.Record{{Value: make([]byte, 100), Headers: []*api.Header{{Key: "trace"}}}}, n)}
	})
	measure("CommitOffsets", 1000, func(n int) proto.Message {
		return &api.CommitOffsetsRequest{Offsets: slices.Repeat([]*api.GroupOffset{{Topic: "orders", Offset: 12345}}, n)}
	})
	measure("CreateTopic", 20, func(n int) proto.Message {
		config := map[string]string{}
		for i := range n {
			config[fmt.Sprint("key.", i)] = "value"
		}
		return &api.CreateTopicRequest{Config: config}
	})
	measure("Metadata response", 1000, func(n int) proto.Message {
		return &api.MetadataResponse{Topics: []*api.Topic{{Partitions: slices.Repeat([]*api.Partition{{Leader: 1, Replicas: []int32{1, 2, 3}}}, n)}}}
	})
	measure("a peer's entries", 1000, func(n int) proto.Message {
		return &peerpb.Append{Entries: slices.Repeat([]*peerpb.Entry{{Head: make([]byte, 20), Body: make([]byte, 200)}}, n)}
	})
	measure("backup entry", 1000, func(n int) proto.Message {
		return &statepb.BackupEntry{Sections: slices.Repeat([]*statepb.BackupSection{{TopicId: topicID}}, n)}
	})
	measure("pipeline checkpoint", 1000, func(n int) proto.Message {
		offsets := slices.Repeat([]int64{1 << 30}, n)
		return &statepb.PipelineCheckpoint{Sources: []*statepb.PipelineSource{{Next: offsets, Origin: offsets, Reached: offsets}}}
	})
}
