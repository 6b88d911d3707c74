// Package rpccodec is a gRPC codec for protocol buffers that does not copy
// batches. The bytes on the wire are ordinary, so either side can do without it.
package rpccodec

import (
	"bytes"
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/millpond-log/millpond/internal/format/protoitems"
)

// bulkBytes is the size from which a copy costs more than reflection does.
const bulkBytes = 16 << 10

// Codec sends large bytes fields by reference: they must not change until the
// other side has answered. In a received message they share one buffer, which
// is never reused.
type Codec struct{}

// Name is the content subtype.
func (Codec) Name() string { return "proto" }

// Marshal implements encoding.CodecV2.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode a %T", v)
	}
	var e encoder
	if borrowed, ok := m.(*Borrowed); ok {
		m, e.borrowed = borrowed.Message, &references{whenNone: borrowed.Return}
		e.borrowed.count.Store(1) // the encoder's own
		defer e.borrowed.Put(nil)
	}
	err := e.message(m, proto.Size(m))
	return append(e.pieces, mem.SliceBuffer(e.small)), err
}

// sized relies on the call of proto.Size in Marshal.
var sized = proto.MarshalOptions{UseCachedSize: true}

type encoder struct {
	pieces mem.BufferSlice
	small  []byte // follows the pieces
	// borrowed is nil unless the message is a Borrowed.
	borrowed *references
}

func (e *encoder) message(m proto.Message, size int) (err error) {
	if size < bulkBytes {
		e.small, err = sized.MarshalAppend(e.small, m)
		return err
	}
	fields := m.ProtoReflect()
	rest := fields.New()
	rest.SetUnknown(fields.GetUnknown())
	fields.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case !canHoldBulk(field):
			rest.Set(field, value)
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				err = e.field(field, value.List().Get(i))
			}
		default:
			err = e.field(field, value)
		}
		return err == nil
	})
	if err == nil {
		e.small, err = proto.MarshalOptions{}.MarshalAppend(e.small, rest.Interface())
	}
	return err
}

func (e *encoder) field(field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	e.small = protowire.AppendTag(e.small, field.Number(), protowire.BytesType)
	if field.Kind() == protoreflect.MessageKind {
		m := value.Message().Interface()
		size := sized.Size(m)
		e.small = protowire.AppendVarint(e.small, uint64(size))
		return e.message(m, size)
	}
	data := value.Bytes()
	if len(data) < bulkBytes {
		e.small = protowire.AppendBytes(e.small, data)
		return nil
	}
	e.small = protowire.AppendVarint(e.small, uint64(len(data)))
	var piece mem.Buffer = mem.SliceBuffer(data)
	if e.borrowed != nil {
		piece = e.borrowed.add(data)
	}
	e.pieces, e.small = append(e.pieces, mem.SliceBuffer(e.small), piece), nil
	return nil
}

func canHoldBulk(field protoreflect.FieldDescriptor) bool {
	return field != nil && !field.IsMap() && (field.Kind() == protoreflect.BytesKind || field.Kind() == protoreflect.MessageKind)
}

// Unmarshal implements encoding.CodecV2. It takes an *Encoded, or a message that Millpond wrote.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *Encoded:
		v.take(data)
		return nil
	case proto.Message:
		var e Encoded
		e.take(data)
		defer e.Free()
		if err := protoitems.CheckOwn(e.Bytes(), v); err != nil {
			return err
		}
		return e.Decode(v)
	}
	return fmt.Errorf("cannot decode into a %T", v)
}

// Encoded is a message that has been received and not decoded. A server that passes one
// to RecvMsg can look at a request before it spends memory on it. It must then call Free.
type Encoded struct {
	whole []byte
	// frame is set if whole is still in gRPC's buffer, which is reused.
	frame mem.Buffer
}

func (e *Encoded) take(data mem.BufferSlice) {
	e.Free()
	if len(data) == 1 {
		data[0].Ref()
		e.whole, e.frame = data[0].ReadOnlyData(), data[0]
		return
	}
	frames := make([][]byte, len(data))
	for i, frame := range data {
		frames[i] = frame.ReadOnlyData()
	}
	e.whole = bytes.Join(frames, nil) // unlike Materialize, this does not clear the buffer first
}

// Bytes is valid until Free.
func (e *Encoded) Bytes() []byte { return e.whole }

// Free may be repeated.
func (e *Encoded) Free() {
	if e.frame != nil {
		e.frame.Free()
	}
	*e = Encoded{}
}

// Decode fills in m, which stays valid after Free.
func (e *Encoded) Decode(m proto.Message) error {
	whole := e.whole
	if e.frame != nil {
		return proto.Unmarshal(whole, m)
	}
	proto.Reset(m)
	var d decoder
	if err := d.message(whole, m.ProtoReflect(), 0); err != nil {
		return err
	}
	// Those who keep a field count only its bytes, so it must not hold on to many more.
	if d.shared && keptBytes(m) < len(whole)/2 {
		return proto.Unmarshal(whole, m)
	}
	return nil
}

// keptBytes sums the large bytes fields of m. One that a later occurrence replaced is not among them.
func keptBytes(m proto.Message) (total int) {
	count := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		if field.Kind() == protoreflect.MessageKind {
			total += keptBytes(value.Message().Interface())
		} else if size := len(value.Bytes()); size >= bulkBytes/2 {
			total += size
		}
	}
	m.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case !canHoldBulk(field):
		case field.IsList():
			for i := range value.List().Len() {
				count(field, value.List().Get(i))
			}
		default:
			count(field, value)
		}
		return true
	})
	return total
}

// maxDepth is deeper than any batch lies. Below it, the library and its own limit take over.
const maxDepth = 8

var merging = proto.UnmarshalOptions{Merge: true}

type decoder struct{ shared bool }

// message takes the large fields itself. It leaves the stretches between them,
// and whatever is malformed, to the library.
func (d *decoder) message(data []byte, m protoreflect.Message, depth int) error {
	for at := 0; at < len(data) && depth < maxDepth; {
		number, kind, size := protowire.ConsumeField(data[at:])
		if size < 0 {
			break
		}
		if size < bulkBytes || kind != protowire.BytesType || !canHoldBulk(m.Descriptor().Fields().ByNumber(number)) {
			at += size
			continue
		}
		if err := merging.Unmarshal(data[:at], m.Interface()); err != nil {
			return err
		}
		_, _, tagBytes := protowire.ConsumeTag(data[at:])
		value, _ := protowire.ConsumeBytes(data[at+tagBytes:])
		if err := d.field(value[:len(value):len(value)], m, m.Descriptor().Fields().ByNumber(number), depth); err != nil {
			return err
		}
		data, at = data[at+size:], 0
	}
	return merging.Unmarshal(data, m.Interface())
}

func (d *decoder) field(value []byte, m protoreflect.Message, field protoreflect.FieldDescriptor, depth int) error {
	switch nested := field.Kind() == protoreflect.MessageKind; {
	case nested && field.IsList():
		return d.message(value, m.Mutable(field).List().AppendMutable().Message(), depth+1)
	case nested:
		return d.message(value, m.Mutable(field).Message(), depth+1)
	case field.IsList():
		m.Mutable(field).List().Append(protoreflect.ValueOfBytes(value))
	default:
		m.Set(field, protoreflect.ValueOfBytes(value))
	}
	d.shared = true
	return nil
}
