package peer

import (
	"bytes"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// decode is proto.Unmarshal into an empty message. It reads appends and their replies itself, if they are
// laid out as encode.go does it. The library judges all else, so the two accept the same.
func decode(data []byte, m proto.Message) (err error) {
	rest := fields(data)
	switch m := m.(type) {
	case *peerpb.ExchangeRequest:
		m.Calls, err = decodeEach(&rest, decodeAppend)
	case *peerpb.ExchangeResponse:
		m.Replies, err = decodeEach(&rest, decodeAppended)
	}
	if err != nil || len(rest) == 0 {
		return err
	}
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(rest, m)
}

// decodeEach takes the calls or the replies. plain returns nil for one that it leaves to the library.
func decodeEach[M any, P interface {
	*M
	proto.Message
}](f *fields, plain func(fields) P) (all []P, err error) {
	for data := f.nested(2); data != nil && err == nil; data = f.nested(2) {
		m := plain(data)
		if m == nil {
			m = new(M)
			err = proto.Unmarshal(data, m)
		}
		all = append(all, m)
	}
	return all, err
}

func decodeAppend(f fields) *peerpb.Call {
	id, group, disk, body := f.number(1), f.nested(2), f.nested(3), f.nested(5)
	if body == nil || len(f) > 0 || !utf8.Valid(group) || !utf8.Valid(disk) {
		return nil
	}
	// The parts have one lifetime, so they share an allocation.
	m := new(struct {
		call           peerpb.Call
		body           peerpb.Call_Append
		request        peerpb.Append
		previous, last statepb.Position
	})
	m.call.Id, m.call.Group, m.call.Disk, m.call.Body, m.body.Append = id, string(group), string(disk), &m.body, &m.request
	m.request.Term, m.request.Previous, m.request.LeaderLast = body.number(1), &m.previous, &m.last
	if !body.position(2, &m.previous) {
		return nil
	}
	for e := body.nested(3); e != nil; e = body.nested(3) {
		m.request.Entries = append(m.request.Entries, &peerpb.Entry{
			Term: e.number(1), Kind: uint32(e.number(2)), Head: e.copied(3), Body: e.copied(4), Checksum: e.fixed32(5),
		})
		if len(e) > 0 {
			return nil
		}
	}
	m.request.Commit = body.number(4)
	hasLast := body.position(5, &m.last)
	m.request.LeaderBase = body.number(6)
	if !hasLast || len(body) > 0 {
		return nil
	}
	return &m.call
}

func decodeAppended(f fields) *peerpb.Reply {
	id, term, body := f.number(1), f.number(3), f.nested(5)
	if body == nil || len(f) > 0 {
		return nil
	}
	m := new(struct {
		reply    peerpb.Reply
		body     peerpb.Reply_Appended
		appended peerpb.Appended
	})
	m.reply.Id, m.reply.Term, m.reply.Body, m.body.Appended = id, term, &m.body, &m.appended
	m.appended.Success, m.appended.Hint = protowire.DecodeBool(body.number(1)), body.number(2)
	if len(body) > 0 {
		return nil
	}
	return &m.reply
}

// fields is what is left of a message. Each method takes the next field if that is the one
// that it names, and is well formed. Otherwise it takes nothing, and returns the zero value.
type fields []byte

func take[V any](f *fields, field protowire.Number, kind protowire.Type, consume func([]byte) (V, int)) (none V) {
	// Numbers below 16 have a tag of one byte.
	if len(*f) == 0 || uint64((*f)[0]) != protowire.EncodeTag(field, kind) {
		return none
	}
	value, size := consume((*f)[1:])
	if size < 0 {
		return none
	}
	*f = (*f)[1+size:]
	return value
}

func (f *fields) number(field protowire.Number) uint64 {
	return take(f, field, protowire.VarintType, protowire.ConsumeVarint)
}

func (f *fields) fixed32(field protowire.Number) uint32 {
	return take(f, field, protowire.Fixed32Type, protowire.ConsumeFixed32)
}

// nested returns an empty field as a slice that is not nil.
func (f *fields) nested(field protowire.Number) fields {
	return take(f, field, protowire.BytesType, protowire.ConsumeBytes)
}

func (f *fields) copied(field protowire.Number) []byte {
	if data := f.nested(field); len(data) > 0 {
		return bytes.Clone(data)
	}
	return nil
}

func (f *fields) position(field protowire.Number, p *statepb.Position) (whole bool) {
	data := f.nested(field)
	p.Term, p.Index = data.number(1), data.number(2)
	return data != nil && len(data) == 0
}
