// Package testport gives tests addresses that stay theirs while nothing listens on them.
// A port that came from ":0" can go to any other socket as soon as it is closed.
package testport

import (
	"testing"

	"github.com/millpond-log/millpond/test/cluster"
)

// Reserve returns a free loopback address, which is held until the test ends.
func Reserve(t testing.TB) string {
	t.Helper()
	ports, err := cluster.ReservePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(ports.Release)
	return ports.Addr(0)
}
