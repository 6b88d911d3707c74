package peer

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// filler gives every field a value of its own, so that one which the encoder does not know of shows.
// It skips fields of a oneof, lists of numbers, maps, and those that it is told to.
type filler struct {
	count, bytes int
	skip         protoreflect.Name
}

func (f *filler) fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		switch nested := field.Kind() == protoreflect.MessageKind; {
		case field.Name() == f.skip || field.IsMap() || (field.IsList() && !nested) || (field.ContainingOneof() != nil && !m.Has(field)):
		case field.IsList():
			f.fill(m.Mutable(field).List().AppendMutable().Message())
			f.fill(m.Mutable(field).List().AppendMutable().Message())
		case nested:
			f.fill(m.Mutable(field).Message())
		default:
			m.Set(field, f.value(field))
		}
	}
}

func (f *filler) value(field protoreflect.FieldDescriptor) protoreflect.Value {
	f.count++
	switch field.Default().Interface().(type) {
	case bool:
		return protoreflect.ValueOfBool(true)
	case string:
		return protoreflect.ValueOfString(string(field.FullName()))
	case []byte:
		return protoreflect.ValueOfBytes(bytes.Repeat([]byte{byte(f.count)}, f.bytes))
	case uint32:
		return protoreflect.ValueOfUint32(uint32(f.count) << 20)
	case uint64:
		return protoreflect.ValueOfUint64(uint64(f.count) << 50)
	}
	return field.Default()
}

func fullAppend(bytes int, skip protoreflect.Name) *peerpb.Call {
	call := &peerpb.Call{Body: &peerpb.Call_Append{Append: new(peerpb.Append)}}
	(&filler{bytes: bytes, skip: skip}).fill(call.ProtoReflect())
	return call
}

func fullAppended(skip protoreflect.Name) *peerpb.Reply {
	reply := &peerpb.Reply{Body: &peerpb.Reply_Appended{Appended: new(peerpb.Appended)}}
	(&filler{skip: skip}).fill(reply.ProtoReflect())
	return reply
}

func frameOf(t testing.TB, m proto.Message) []byte {
	var frame bytes.Buffer
	testkit.Must(t, (&frameWriter{conn: &frame}).write(m))
	return frame.Bytes()
}

func TestEveryFieldOfAnAppendAndItsReplyCrossesAsProtobuf(t *testing.T) {
	messages := []proto.Message{
		&peerpb.ExchangeResponse{Replies: []*peerpb.Reply{fullAppended("error"), fullAppended(""), {Id: 1}, fullAppended("error")}},
	}
	for _, size := range []int{0, 1, 200, referenceBytes - 1, referenceBytes, 3 << 20} {
		messages = append(messages, &peerpb.ExchangeRequest{Calls: []*peerpb.Call{
			fullAppend(size, "term_starts"), fullAppend(size, ""), carrying(make([]byte, size)), {Body: &peerpb.Call_Append{Append: new(peerpb.Append)}},
		}})
	}
	for i, want := range messages {
		frame := frameOf(t, want)
		byLibrary, byReader := want.ProtoReflect().New().Interface(), want.ProtoReflect().New().Interface()
		testkit.Must(t, proto.Unmarshal(frame[lengthBytes:], byLibrary))
		reader := newFrameReader(bytes.NewReader(frame))
		reader.limit = maxMessageBytes
		testkit.Must(t, reader.read(byReader))
		if !proto.Equal(byLibrary, want) || !proto.Equal(byReader, want) {
			t.Errorf("message %d was changed on its way", i)
		}
	}
}

func TestAPlainAppendAndItsReplyNeedNoLibraryAndFitTheirEstimates(t *testing.T) {
	call, reply := fullAppend(10, "term_starts"), fullAppended("error")
	request := fields(frameOf(t, &peerpb.ExchangeRequest{Calls: []*peerpb.Call{call}})[lengthBytes:])
	response := fields(frameOf(t, &peerpb.ExchangeResponse{Replies: []*peerpb.Reply{reply}})[lengthBytes:])
	if len(request) > callBytes(call) || len(response) > replyBytes(reply) {
		t.Errorf("they take %d and %d bytes, and are estimated at %d and %d", len(request), len(response), callBytes(call), replyBytes(reply))
	}
	data := request.nested(2)
	got := decodeAppend(data)
	clear(data) // as the next read does
	if !proto.Equal(got, call) {
		t.Errorf("the call is %v", got)
	}
	if got := decodeAppended(response.nested(2)); !proto.Equal(got, reply) {
		t.Errorf("the reply is %v", got)
	}
}

func FuzzDecodeAgreesWithTheLibrary(f *testing.F) {
	for _, m := range []proto.Message{
		&peerpb.ExchangeRequest{Calls: []*peerpb.Call{fullAppend(2, "term_starts"), carrying(nil)}},
		&peerpb.ExchangeResponse{Replies: []*peerpb.Reply{fullAppended("error"), {Id: 1}}},
	} {
		f.Add(frameOf(f, m)[lengthBytes:])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, got := range []proto.Message{new(peerpb.ExchangeRequest), new(peerpb.ExchangeResponse)} {
			want := got.ProtoReflect().New().Interface()
			err, wantErr := decode(data, got), proto.Unmarshal(data, want)
			if (err == nil) != (wantErr == nil) || (err == nil && !proto.Equal(got, want)) {
				t.Fatalf("got %v (%v), want %v (%v)", got, err, want, wantErr)
			}
		}
	})
}
