package sim_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// franz-go asks a former coordinator again and again, until that says that it is none.
func TestABrokerWithoutMetadataSendsKafkasClientsAwayAtOnce(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		k, ctx := c.Franz(), testkit.Context(t)
		_, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, k)
		testkit.Must(t, err)
		c.FailSyncs(3, "metadata.db")
		testkit.Must(t, c.Restart(ctx, 3))
		request := &kmsg.HeartbeatRequest{Group: "g", MemberID: "m"}
		testkit.Retry(t, "an answer within half a second", func() error {
			response, err := request.RequestWith(testkit.ContextFor(t, time.Second/2), k.Broker(3))
			if err == nil {
				testkit.WantError(t, kerr.ErrorForCode(response.ErrorCode), kerr.CoordinatorNotAvailable)
			}
			return err
		})
	})
}
