package datadir

import (
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// A process that follows a kill or a failure finds directories whose names may not be durable.
func TestAnAcknowledgedIdentitySurvivesAMishapAtEveryCall(t *testing.T) {
	const path = "/var/lib/data"
	for seed := range uint64(8) {
		for _, mishap := range faultfs.Mishaps {
			for trial := range faultfs.Sweep(mishap, seed) {
				trial.Arm()
				allowed := []int32{0}
				for node := int32(1); node <= 2; node++ {
					if dir, err := Open(trial.Boot(), path); err == nil {
						if dir.SetIdentity(Identity{Node: node}) == nil {
							allowed = nil
						}
						allowed = append(allowed, node)
						testkit.Must(t, dir.Close())
					}
				}
				testkit.Must(t, trial.PowerCut())
				dir, err := Open(trial.Raw(), path)
				testkit.Must(t, err)
				if got, err := dir.Identity(); err != nil || !slices.Contains(allowed, got.Node) {
					t.Fatalf("%v: the node is %d (%v), want one of %v", trial, got.Node, err, allowed)
				}
			}
		}
	}
}
