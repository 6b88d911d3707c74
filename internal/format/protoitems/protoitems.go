// Package protoitems counts what a protocol buffer holds before it is decoded.
//
// Two bytes on the wire can become a struct of 150, so a limit on bytes does not bound memory.
// An item is a nested message, an element of a repeated field or an entry of a map, at any depth.
// The count follows the message's descriptor, so a new field is covered without a change here.
package protoitems

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// MaxRequest bounds what a client sends. It is five items for each partition that a cluster can have.
	MaxRequest = 500_000
	// MaxForwarded bounds a request that one broker makes of another, and leaves room for what it adds to a client's.
	MaxForwarded = 2 * MaxRequest

	// What Millpond itself wrote has no fixed limit. Past freeItems, it takes bytesPerItem for each.
	freeItems    = 2_000_000
	bytesPerItem = 8

	// maxDepth is far deeper than any of Millpond's messages.
	maxDepth = 100
)

// ErrTooMany is in the error for a message that is past a limit.
var ErrTooMany = errors.New("too many items")

// Count returns the items that decoding data into m would make. It allocates nothing, and stops
// as soon as there are more than limit. It leaves it to the decoder to refuse what is malformed.
func Count(data []byte, m proto.Message, limit int) (int, error) {
	return counter{limit: limit, numbers: true}.run(data, m)
}

// Unmarshal decodes a message that has at most limit items.
func Unmarshal(data []byte, m proto.Message, limit int) error {
	if len(data) > limit {
		if _, err := Count(data, m, limit); err != nil {
			return err
		}
	}
	return proto.Unmarshal(data, m)
}

// CheckOwn is for a response or a file that Millpond wrote, which grows with the cluster and must never be refused.
// It refuses only items that are packed closer than real ones are. Numbers do not count, since they take 8 bytes at most.
func CheckOwn(data []byte, m proto.Message) error {
	if len(data) <= 2*freeItems {
		return nil
	}
	_, err := counter{limit: max(freeItems, len(data)/bytesPerItem)}.run(data, m)
	return err
}

// UnmarshalOwn decodes a message that passes CheckOwn.
func UnmarshalOwn(data []byte, m proto.Message) error {
	if err := CheckOwn(data, m); err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

type counter struct {
	items, limit int
	// numbers says whether the elements of a packed list count.
	numbers bool
}

func (c counter) run(data []byte, m proto.Message) (int, error) {
	descriptor := m.ProtoReflect().Descriptor()
	c.message(data, descriptor, 0)
	if c.items > c.limit {
		return 0, fmt.Errorf("%w: the %s holds more than the limit of %d records, headers, offsets and other items", ErrTooMany, descriptor.Name(), c.limit)
	}
	return c.items, nil
}

func (c *counter) message(data []byte, descriptor protoreflect.MessageDescriptor, depth int) {
	if depth > maxDepth {
		c.items = c.limit + 1
	}
	fields := descriptor.Fields()
	for len(data) > 0 && c.items <= c.limit {
		number, kind, tagBytes := protowire.ConsumeTag(data)
		if tagBytes < 0 {
			return
		}
		valueBytes := protowire.ConsumeFieldValue(number, kind, data[tagBytes:])
		if valueBytes < 0 {
			return
		}
		// An unknown field is kept as the bytes that it is.
		if field := fields.ByNumber(number); field != nil {
			c.field(field, kind, data[tagBytes:], depth)
		}
		data = data[tagBytes+valueBytes:]
	}
}

// field counts one occurrence, whose value is at the start of data.
func (c *counter) field(field protoreflect.FieldDescriptor, kind protowire.Type, data []byte, depth int) {
	switch nested := field.Message(); {
	case nested != nil && kind == protowire.BytesType:
		value, _ := protowire.ConsumeBytes(data)
		c.items++
		c.message(value, nested, depth+1)
	case !field.IsList():
	case kind != protowire.BytesType || field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind:
		c.items++
	case c.numbers:
		packed, _ := protowire.ConsumeBytes(data)
		c.numbersIn(packed, field.Kind())
	}
}

func (c *counter) numbersIn(packed []byte, kind protoreflect.Kind) {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		c.items += len(packed) / protowire.SizeFixed32()
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		c.items += len(packed) / protowire.SizeFixed64()
	default:
		for i := 0; i < len(packed) && c.items <= c.limit; i++ {
			if packed[i] < 0x80 { // the last byte of a varint
				c.items++
			}
		}
	}
}
