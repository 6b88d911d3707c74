package broker

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestABrokerWhoseMetadataHasStoppedIsNotReady(t *testing.T) {
	t.Parallel()
	n := start(t, Config{})
	testkit.Must(t, n.readiness())
	// A replica stops at a command of a kind that it does not know.
	ctx := testkit.Context(t)
	if _, err := deliver(ctx, n.member.Load().node.Router, metadata.GroupID, &statepb.MetadataCommand{}); err == nil {
		t.Fatal("an empty command was applied")
	}
	testkit.Until(ctx, t, "the broker is not ready", func() bool {
		err := n.readiness()
		return err != nil && strings.Contains(err.Error(), "replica of the metadata has stopped")
	})
}
