package forward

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/millpond-log/millpond/internal/errcode"
)

// CheckKnown is for a client's message that goes into a log as it is. Replicas of a later
// release would act on a field that this one ignores, and the two would come to differ.
func CheckKnown(m proto.Message) error {
	return protorange.Range(m.ProtoReflect(), func(path protopath.Values) error {
		last := path.Index(-1)
		if last.Step.Kind() != protopath.UnknownAccessStep {
			return nil
		}
		number, _, _ := protowire.ConsumeTag(last.Value.Bytes())
		return errcode.New(errcode.Invalid, "this broker does not know field %d of %s, which is from a later release: upgrade the brokers",
			number, path.Index(-2).Value.Message().Descriptor().FullName())
	})
}
