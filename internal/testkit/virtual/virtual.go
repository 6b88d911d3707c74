// Package virtual runs a test on virtual time, so that waiting costs nothing.
//
//	func TestRetention(t *testing.T) {
//		virtual.Test(t, func(t *testing.T) {
//			c := embedded.NewCluster(t, 3)
//			...
//		})
//	}
//
// Time passes only while every goroutine of the test waits for another or for a timer, and not
// while one waits for a real socket or a sync.Mutex. So a fixture takes its sockets from [Listen]
// and [Dialer], which give a test that is not on virtual time real ones. Package embedded does.
//
// For brokers that can be killed or cut off, see test/cluster/sim.
package virtual

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit/simnet"
)

// latency is that of loopback. Without any, a loop of calls would hold time still.
const latency = 50 * time.Microsecond

// sockets maps each running test of [Test] to its *simnet.Process.
var sockets sync.Map

// Test runs test beside other parallel tests, in a [Bubble] whose clock starts at the
// present and whose loopback is in memory. It cannot have subtests, but it can be one.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	bubbleAt(t, time.Now().Round(0), func(t *testing.T) {
		const machine = 1
		network := simnet.New(0, latency)
		network.Assign("127.0.0.1", machine)
		process := network.Start(machine)
		sockets.Store(t, process)
		t.Cleanup(func() {
			sockets.Delete(t)
			process.Kill()
			// Timers of closed clients may still be running, and a bubble ends with no goroutine left.
			time.Sleep(time.Hour)
		})
		test(t)
	})
}

func processOf(t testing.TB) *simnet.Process {
	found, _ := sockets.Load(t)
	process, _ := found.(*simnet.Process)
	return process
}

// Is reports whether [Test] runs t.
func Is(t testing.TB) bool { return processOf(t) != nil }

// Parallel is t.Parallel, for a fixture that serves tests of both kinds. [Test] has called it already.
func Parallel(t *testing.T) {
	if !Is(t) {
		t.Parallel()
	}
}

// Listen binds an address from testkit.ReserveAddr on the test's network.
func Listen(t testing.TB, address string) (net.Listener, error) {
	if process := processOf(t); process != nil {
		return process.Listen(address)
	}
	return net.Listen("tcp", address)
}

// Dialer returns what connects on the test's network. For the real
// one that is nil, so that the code under test uses its own default.
func Dialer(t testing.TB) func(ctx context.Context, address string) (net.Conn, error) {
	if process := processOf(t); process != nil {
		return process.Dial
	}
	return nil
}
