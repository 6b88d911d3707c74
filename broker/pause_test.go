package broker

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestAPauseIsRefusedWhileABrokerThatWouldIgnoreItRuns(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), start(t, Config{})
	svc := n.member.Load().grpc
	paused := map[string]string{"cleanup.paused": "true"}
	_, err := svc.CreateTopic(ctx, &api.CreateTopicRequest{Name: "t", Config: paused})
	testkit.Must(t, err)

	old := proto.CloneOf(svc.Metadata.View().Brokers()[0])
	old.FeatureLevel = 1
	commitBare[*statepb.MetadataResult](t, n, metadata.GroupID, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Register{Register: old}})
	_, created := svc.CreateTopic(ctx, &api.CreateTopicRequest{Name: "u", Config: paused})
	_, altered := svc.AlterTopic(ctx, &api.AlterTopicRequest{Name: "t", Config: paused})
	_, restored := svc.BeginRestore(ctx, &api.BeginRestoreRequest{Restore: &api.Restore{Id: 1, Topics: []*api.CatalogTopic{
		{Name: "v", Id: "00000000-0000-4000-8000-000000000001", Config: paused, PartitionsMs: []int64{1}},
	}}})
	for _, err := range []error{created, altered, restored} {
		if err == nil || !strings.Contains(err.Error(), "upgrade it first") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}
