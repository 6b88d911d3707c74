package broker_test

import (
	"net"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAFirstStartThatFailsDoesNotClaimTheDirectory(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	defer taken.Close()
	// The likely cause is a second broker that was given the first one's command line.
	dir := t.TempDir()
	expectNoStart(t, broker.Config{Dir: dir, Listen: taken.Addr().String()}, "cannot listen")
	start(t, broker.Config{Dir: dir, ID: 2})
}

func TestAJoinUnderATakenIDDoesNotClaimTheDirectory(t *testing.T) {
	t.Parallel()
	first, dir := start(t, broker.Config{}), t.TempDir()
	expectNoStart(t, broker.Config{Dir: dir, ID: 1, Join: first.Addr()}, "choose another id")
	start(t, broker.Config{Dir: dir, ID: 2, Join: first.Addr()})
}
