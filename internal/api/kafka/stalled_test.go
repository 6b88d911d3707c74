package kafka_test

import (
	"bytes"
	"net"
	"runtime"
	"runtime/metrics"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
)

func liveHeapMiB() int {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtime.GC()
	metrics.Read(live)
	return int(live[0].Value.Uint64() >> 20)
}

// stall sends what the socket takes at once, and then neither writes nor reads. The round trip
// before it keeps the broker in step, so that it sees the stalled clients before one that comes after them.
func (n *node) stall(sent []byte) net.Conn {
	w := n.dial()
	w.ask(kmsg.NewPtrApiVersionsRequest())
	conn := w.Conn.(*net.TCPConn)
	testkit.Must(n.t, conn.SetLinger(0))
	testkit.Must(n.t, conn.SetWriteBuffer(32<<10))
	raw, err := conn.SyscallConn()
	testkit.Must(n.t, err)
	testkit.Must(n.t, raw.Write(func(fd uintptr) bool {
		_, err = syscall.Write(int(fd), sent)
		return true
	}))
	testkit.Must(n.t, err)
	return conn
}

// allInLine reports whether nobody is on the way to a pool's line. On a busy machine dozens can be waiting for its lock,
// and a new client that got in ahead of them would not be the newest, which is its only claim on the express lane.
func allInLine() bool {
	buffer := make([]byte, 32<<20)
	for stack := range strings.SplitSeq(string(buffer[:runtime.Stack(buffer, true)]), "\n\n") {
		state, _, _ := strings.Cut(stack, "\n")
		if strings.Contains(stack, "kafka.borrow(") && !strings.Contains(state, "[select") {
			return false
		}
	}
	return true
}

// Served in turn, these clients would hold up the working one for longer than its connection's deadline.
// They ask for 2.5 GB. The limit on the heap allows for copies that are made during a collection.
// The test is not parallel, since it weighs the heap.
func TestAThousandStalledClientsNeitherFillMemoryNorHoldUpAnother(t *testing.T) {
	const clients, rounds, maxGrowthMiB = 1000, 10, 256
	n := start(t, broker.Config{})
	n.create("t", 1)
	large := plain(strings.Repeat("x", 1_000_000))
	for w, i := n.dial(), 0; i < 4; i++ {
		w.write("t", 0, large)
	}
	frame := func(request kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1) }
	wideFetch := fetchRequest("t", 0)
	wideFetch.Topics[0].Partitions[0].PartitionMaxBytes = 4 << 20

	// Some are as large as the working client's, so that it finds no gap between them.
	for name, sent := range map[string][2][]byte{
		"half-sent requests": {frame(produceRequest("t", 0, large))[:len(large)/2], frame(produceRequest("t", 0, bytes.Repeat(large, 4)))[:2*len(large)]},
		"unread fetches":     {frame(fetchRequest("t", 0)), frame(wideFetch)},
	} {
		before, goroutines := liveHeapMiB(), runtime.NumGoroutine()
		var stalled []net.Conn
		for i := range clients {
			stalled = append(stalled, n.stall(sent[i%2]))
		}
		testkit.Eventually(t, "the stalled clients are in line", allInLine)
		w := n.dial()
		var took []time.Duration
		for range rounds {
			began := time.Now()
			offset := w.write("t", 0, large).BaseOffset
			for len(fetched(w.succeed(fetchRequest("t", offset)))[0].RecordBatches) != len(large) {
				t.Log("a fetch found no memory")
			}
			took = append(took, time.Since(began).Round(time.Millisecond))
		}
		growth := liveHeapMiB() - before
		if growth > maxGrowthMiB {
			t.Errorf("%s: the heap grew by %d MiB", name, growth)
		}
		t.Logf("%s: the heap grew by %d MiB, and writing and reading 1 MB took %v", name, growth, took)
		for _, conn := range stalled {
			conn.Close()
		}
		testkit.Eventually(t, "the broker has let go of them", func() bool { return runtime.NumGoroutine() < goroutines+clients/10 })
	}
}
