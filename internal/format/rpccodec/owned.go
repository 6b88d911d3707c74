package rpccodec

import (
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/protoitems"
)

// UnmarshalOwned decodes a message that Millpond wrote. Its large fields may share data, which the caller gives up.
func UnmarshalOwned(data []byte, m proto.Message) error {
	if err := protoitems.CheckOwn(data, m); err != nil {
		return err
	}
	return (&Encoded{whole: data}).Decode(m)
}
