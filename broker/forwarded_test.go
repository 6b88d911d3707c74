package broker

import (
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestAForwardedRequestIsCountedBeforeItIsDecoded(t *testing.T) {
	t.Parallel()
	n := start(t, Config{})
	request := costly.WithEmpty(&api.ProduceRequest{Topic: "absent"}, "records", protoitems.MaxForwarded+1)
	if _, err := deliver(testkit.Context(t), n.member.Load().node.Router, metadata.GroupID, request); errcode.CodeOf(err) != errcode.TooLarge {
		t.Fatalf("got %v", err)
	}
}
