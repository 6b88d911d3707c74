package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

func TestADecommissionIsCancelledAtAnyStageThoughItsTargetHasDied(t *testing.T) {
	for name, reached := range map[string]func(inSync []int32) bool{
		"it has begun":             func([]int32) bool { return true },
		"the newcomer is in sync":  func(inSync []int32) bool { return slices.Contains(inSync, 4) },
		"the old replica has left": func(inSync []int32) bool { return !slices.Contains(inSync, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			sim.Test(t, sim.Config{Spares: 1, SyncTime: 50 * time.Millisecond}, func(t *testing.T, c *sim.Cluster) {
				d := c.Connect(client.Config{})
				d.Create("orders", 1)
				d.Send(client.Record{Topic: "orders"})
				testkit.Must(t, c.Join(d.Ctx, 4))
				d.AwaitHealth()
				_, err := d.DecommissionBroker(d.Ctx, client.Decommission{Broker: 3})
				testkit.Must(t, err)
				d.Eventually(name, func() bool {
					described, err := c.API(1).Metadata(d.Ctx, &api.MetadataRequest{Topics: []string{"orders"}})
					return err == nil && reached(described.GetTopics()[0].GetPartitions()[0].GetInSync())
				})
				c.Kill(4)
				cancelled, err := d.CancelMoves(d.Ctx, client.Cancel{})
				testkit.Must(t, err)
				testkit.WantEqual(t, "the brokers that stay", cancelled.BrokersKept, 3)
				d.Send(client.Record{Topic: "orders"})
				testkit.Until(testkit.ContextFor(t, moveWithin), t, "the way back ends", func() bool {
					moves, err := d.ListMoves(d.Ctx)
					return err == nil && moves.Total == 0 && len(moves.Draining) == 0
				})
				c.Kill(1) // so that broker 3 must be a voter, with the data
				d.Send(client.Record{Topic: "orders"})
				if got := len(d.Records("orders")); got != 3 {
					t.Errorf("%d records are left, want 3", got)
				}
			})
		})
	}
}
