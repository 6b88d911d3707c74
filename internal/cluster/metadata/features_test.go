package metadata

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// levels has the feature level of each field, by its message and number.
type levels map[string]uint32

func readLevels(t *testing.T) levels {
	text, err := os.ReadFile("testdata/levels.txt")
	testkit.Must(t, err)
	all := levels{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			var level uint32
			_, err := fmt.Sscan(words[0], &level)
			testkit.Must(t, err)
			for _, number := range words[2:] {
				all[words[1]+" "+number] = level
			}
		}
	}
	return all
}

// walk sets each field that can be reached from m in turn, with only those that lead to it, and passes on the level of that path.
func (l levels) walk(t *testing.T, m protoreflect.Message, above uint32, visit func(field protoreflect.FullName, level uint32)) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		level := l[fmt.Sprint(m.Descriptor().FullName(), " ", field.Number())]
		if level == 0 || level > FeatureLevel {
			t.Errorf("%s = %d needs a feature level in testdata/levels.txt: see docs/compatibility.md", field.FullName(), field.Number())
			continue
		}
		level = max(level, above)
		inner := set(m, field)
		visit(field.FullName(), level)
		if inner != nil {
			l.walk(t, inner, level, visit)
		}
		m.Clear(field)
	}
}

// set gives a field a value that is encoded, and returns it if it is a message.
func set(m protoreflect.Message, field protoreflect.FieldDescriptor) protoreflect.Message {
	switch {
	case field.IsMap():
		entries := m.Mutable(field).Map()
		entries.Set(nonZero(field.MapKey()).MapKey(), entries.NewValue())
	case field.IsList() && field.Message() != nil:
		return m.Mutable(field).List().AppendMutable().Message()
	case field.IsList():
		m.Mutable(field).List().Append(nonZero(field))
	case field.Message() != nil:
		return m.Mutable(field).Message()
	default:
		m.Set(field, nonZero(field))
	}
	return nil
}

func nonZero(field protoreflect.FieldDescriptor) protoreflect.Value {
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.BoolKind: true, protoreflect.EnumKind: protoreflect.EnumNumber(1), protoreflect.StringKind: "x", protoreflect.BytesKind: []byte("x"),
		protoreflect.Int32Kind: int32(1), protoreflect.Int64Kind: int64(1), protoreflect.Uint32Kind: uint32(1), protoreflect.Uint64Kind: uint64(1),
		protoreflect.Fixed32Kind: uint32(1), protoreflect.Fixed64Kind: uint64(1), protoreflect.Sint64Kind: int64(1), protoreflect.Sfixed64Kind: int64(1), protoreflect.Sint32Kind: int32(1),
	}[field.Kind()])
}

func atLevel(t *testing.T, level uint32) *Machine {
	genesis, err := Genesis([]*statepb.Broker{{Id: 1, FeatureLevel: FeatureLevel}, {Id: 2, FeatureLevel: level}})
	m := NewMachine()
	testkit.Must(t, err, m.Restore(genesis, nil))
	return m
}

func TestEveryFieldOfACommandPassesTheGateFromItsLevelOn(t *testing.T) {
	all := readLevels(t)
	for reached := uint32(1); reached <= FeatureLevel; reached++ {
		for _, command := range []proto.Message{new(statepb.MetadataCommand), new(statepb.CoordinatorCommand), new(statepb.PartitionCommand)} {
			gate := atLevel(t, reached).Gate(command)
			all.walk(t, command.ProtoReflect(), 1, func(field protoreflect.FullName, level uint32) {
				head, err := proto.Marshal(command)
				testkit.Must(t, err)
				if err := gate(head); (errcode.CodeOf(err) == errcode.Unavailable) != (level > reached) || (err == nil) != (level <= reached) {
					t.Errorf("%s needs level %d, and at level %d the gate gave %v: change levelOf", field, level, reached, err)
				}
			})
		}
	}
}

// Only a command of its level may set such a field, and a state that has one needs a version that older brokers refuse.
func TestEveryFieldOfACheckpointHasALevel(t *testing.T) {
	all := readLevels(t)
	for _, state := range []proto.Message{
		new(statepb.MetadataState), new(statepb.CoordinatorState), new(statepb.OffsetJournal), new(statepb.JournalLine),
		new(statepb.PartitionState), new(statepb.SegmentIndex), new(statepb.ReplicaSnapshot),
	} {
		all.walk(t, state.ProtoReflect(), 1, func(protoreflect.FullName, uint32) {})
	}
}
