package peer

import (
	"encoding/binary"
	"net"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Nearly all messages are appends and their replies, and for a small one the protobuf library costs more than the
// socket does. So this file writes those two field by field, and decode.go reads them. The bytes are ordinary
// protobuf, with the numbers of peer.proto, and every other message is left to the library.
const (
	// referenceBytes is the size from which a field is sent by reference.
	referenceBytes = 16 << 10
	// A nested message's length is filled in afterwards, as a varint that is padded to this size.
	paddedBytes = 4
	// These are above what a call or a reply, and an entry, take beside their strings and bytes.
	envelopeBytes, entryBytes = 128, 48
)

func isPlainAppend(call *peerpb.Call) bool {
	return call.GetAppend() != nil && len(call.GetAppend().GetTermStarts()) == 0
}

func isPlainAppended(reply *peerpb.Reply) bool {
	return reply.GetAppended() != nil && reply.GetError() == nil
}

// callBytes and replyBytes estimate a message's size in a frame.
func callBytes(call *peerpb.Call) int {
	if !isPlainAppend(call) {
		return proto.Size(call)
	}
	bytes := envelopeBytes + len(call.GetGroup()) + len(call.GetDisk())
	for _, entry := range call.GetAppend().GetEntries() {
		bytes += entryBytes + len(entry.GetHead()) + len(entry.GetBody())
	}
	return bytes
}

func replyBytes(reply *peerpb.Reply) int {
	if isPlainAppended(reply) {
		return envelopeBytes
	}
	return proto.Size(reply)
}

// encoder builds one frame. Its bytes are those of small, with each reference put in at its place.
type encoder struct {
	small      []byte
	references []reference
	referenced int
	err        error
}

type reference struct {
	at   int
	data []byte
}

// nesting is where a nested message begins: in small, and in the frame.
type nesting struct{ at, frameAt int }

func (e *encoder) size() int { return len(e.small) + e.referenced }

// frame encodes m behind its length.
func (e *encoder) frame(m proto.Message) {
	e.small = append(e.small, make([]byte, lengthBytes)...)
	request, _ := m.(*peerpb.ExchangeRequest)
	response, _ := m.(*peerpb.ExchangeResponse)
	switch {
	case request != nil && request.GetHello() == nil && request.GetFence() == nil:
		for _, call := range request.GetCalls() {
			e.call(call)
		}
	case response != nil && response.GetHello() == nil && response.GetFence() == nil && response.GetStatus() == nil:
		for _, reply := range response.GetReplies() {
			e.reply(reply)
		}
	default:
		e.message(m)
	}
	binary.BigEndian.PutUint32(e.small, uint32(e.size()-lengthBytes))
}

// pieces returns the frame for a vectored write.
func (e *encoder) pieces() net.Buffers {
	pieces, from := make(net.Buffers, 0, 2*len(e.references)+1), 0
	for _, r := range e.references {
		pieces, from = append(pieces, e.small[from:r.at], r.data), r.at
	}
	return append(pieces, e.small[from:])
}

func (e *encoder) call(call *peerpb.Call) {
	defer e.end(e.begin(2))
	if !isPlainAppend(call) {
		e.message(call)
		return
	}
	e.number(1, call.GetId())
	e.text(2, call.GetGroup())
	e.text(3, call.GetDisk())
	request, inAppend := call.GetAppend(), e.begin(5)
	e.number(1, request.GetTerm())
	e.position(2, request.GetPrevious())
	for _, entry := range request.GetEntries() {
		inEntry := e.begin(3)
		e.number(1, entry.GetTerm())
		e.number(2, uint64(entry.GetKind()))
		e.bytes(3, entry.GetHead())
		e.bytes(4, entry.GetBody())
		e.small = protowire.AppendFixed32(protowire.AppendTag(e.small, 5, protowire.Fixed32Type), entry.GetChecksum())
		e.end(inEntry)
	}
	e.number(4, request.GetCommit())
	e.position(5, request.GetLeaderLast())
	e.number(6, request.GetLeaderBase())
	e.end(inAppend)
}

func (e *encoder) reply(reply *peerpb.Reply) {
	defer e.end(e.begin(2))
	if !isPlainAppended(reply) {
		e.message(reply)
		return
	}
	e.number(1, reply.GetId())
	e.number(3, reply.GetTerm())
	inAppended := e.begin(5)
	e.number(1, protowire.EncodeBool(reply.GetAppended().GetSuccess()))
	e.number(2, reply.GetAppended().GetHint())
	e.end(inAppended)
}

func (e *encoder) position(field protowire.Number, p *statepb.Position) {
	if p != nil {
		defer e.end(e.begin(field))
		e.number(1, p.GetTerm())
		e.number(2, p.GetIndex())
	}
}

// message has the library add the fields of m.
func (e *encoder) message(m proto.Message) {
	if e.err != nil {
		return
	}
	if proto.Size(m) < referenceBytes {
		e.small, e.err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(e.small, m)
		return
	}
	pieces, err := rpccodec.Codec{}.Marshal(m)
	for _, piece := range pieces {
		e.add(piece.ReadOnlyData())
	}
	e.err = err
}

func (e *encoder) number(field protowire.Number, value uint64) {
	e.small = protowire.AppendVarint(protowire.AppendTag(e.small, field, protowire.VarintType), value)
}

func (e *encoder) text(field protowire.Number, value string) {
	e.small = protowire.AppendString(protowire.AppendTag(e.small, field, protowire.BytesType), value)
}

func (e *encoder) bytes(field protowire.Number, data []byte) {
	e.small = protowire.AppendVarint(protowire.AppendTag(e.small, field, protowire.BytesType), uint64(len(data)))
	e.add(data)
}

func (e *encoder) add(data []byte) {
	if len(data) < referenceBytes {
		e.small = append(e.small, data...)
		return
	}
	e.references, e.referenced = append(e.references, reference{len(e.small), data}), e.referenced+len(data)
}

func (e *encoder) begin(field protowire.Number) nesting {
	e.small = append(protowire.AppendTag(e.small, field, protowire.BytesType), make([]byte, paddedBytes)...)
	return nesting{len(e.small), e.size()}
}

// end has room for a length of 28 bits. A frame that needs more is over maxMessageBytes, and is not sent.
func (e *encoder) end(n nesting) {
	size := e.size() - n.frameAt
	for i := range paddedBytes {
		e.small[n.at-paddedBytes+i] = byte(size>>(7*i)) | 0x80
	}
	e.small[n.at-1] &^= 0x80
}
