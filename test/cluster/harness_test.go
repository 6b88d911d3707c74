package cluster_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestEachFaultOfTheMachineReachesTheBroker(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{
		Spares: 1, Racks: map[int]string{4: "annex"},
		Machine: &cluster.Machine{ScrubBytesPerSecond: cluster.FastScrub},
	}, nil)
	f.append(20)

	f.awaitOnDisk(2, value(19), true) // The majority need not have included it.
	flips, err := f.FlipText(2, cluster.Segment, value(7))
	testkit.Must(t, err)
	eventually(t, "the scrub to repair the record", func() error {
		if !flips[0].Repaired() {
			return errors.New("the bit is still flipped")
		}
		return nil
	})

	f.FailSyncs(3, "logs")
	f.append(1)
	eventually(t, "the failed sync to show", func() error {
		status, err := f.API(3).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
		if err == nil && status.GetHealthy() {
			err = errors.New("the cluster is healthy")
		}
		return err
	})
	f.HealDisk(3)

	f.Pause(1)
	testkit.Must(t, f.PowerCut(f.IDs()...))
	f.restart(f.IDs()...)

	testkit.Must(t, f.Wipe(2))
	if _, err := os.Stat(f.Dir(2)); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("after a wipe, the directory gives %v", err)
	}
	f.restart(2)

	testkit.Must(t, f.Join(f.ctx, 4))
	status, err := f.API(4).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
	testkit.Must(t, err)
	if brokers := status.GetBrokers(); !slices.Equal(f.IDs(), []int{1, 2, 3, 4}) || len(brokers) != 4 || brokers[3].GetRack() != "annex" {
		t.Fatalf("after the join the ids are %v and the brokers %v", f.IDs(), brokers)
	}
	f.wantLog()
}
