package cluster

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// wires is a cluster's network, with bare listeners in place of two brokers.
type wires struct {
	*Cluster
	t         *testing.T
	listeners map[int]*net.TCPListener
}

func newWires(t *testing.T) *wires {
	t.Parallel()
	ports, err := ReservePorts(2)
	testkit.Must(t, err)
	t.Cleanup(ports.Release)
	w := &wires{Cluster: &Cluster{}, t: t, listeners: make(map[int]*net.TCPListener)}
	targets := make(map[int]string)
	for id := 1; id <= 2; id++ {
		targets[id] = ports.Addr(id - 1)
		listener, err := net.Listen("tcp", targets[id])
		testkit.Must(t, err)
		t.Cleanup(func() { listener.Close() })
		w.listeners[id] = listener.(*net.TCPListener)
		w.brokers = append(w.brokers, &broker{id: id, logPath: os.DevNull})
	}
	w.network, err = newNetwork(targets)
	testkit.Must(t, err)
	t.Cleanup(w.network.close)
	return w
}

func (w *wires) dial(from, to int) net.Conn {
	conn, err := net.Dial("tcp", w.network.link(from, to).addr())
	testkit.Must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *wires) accept(id int) net.Conn {
	testkit.Must(w.t, w.listeners[id].SetDeadline(time.Now().Add(10*time.Second)))
	conn, err := w.listeners[id].Accept()
	testkit.Must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *wires) connect(from, to int) (dialer, listener net.Conn) {
	return w.dial(from, to), w.accept(to)
}

func (w *wires) send(conn net.Conn, text string) {
	w.t.Helper()
	_, err := io.WriteString(conn, text)
	testkit.Must(w.t, err)
}

func (w *wires) wantText(conn net.Conn, want string) {
	w.t.Helper()
	testkit.Must(w.t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		w.t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func (w *wires) wantSilence(conn net.Conn) {
	w.t.Helper()
	testkit.Must(w.t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("read %d bytes, %v; want silence", n, err)
	}
}

func (w *wires) wantClosed(conn net.Conn) {
	w.t.Helper()
	testkit.Must(w.t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
	if n, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("read %d bytes, %v; want a closed connection", n, err)
	}
}

func TestCutHoldsDataAndClosesUntilItHeals(t *testing.T) {
	w := newWires(t)
	one, two := w.connect(1, 2)
	client, server := w.connect(Clients, 2)
	w.Cut(1, 2)
	w.send(one, "late")
	one.Close()
	newcomer := w.dial(2, 1)
	w.send(newcomer, "knock")
	w.wantSilence(two)
	w.wantSilence(newcomer)
	w.send(client, "unaffected")
	w.wantText(server, "unaffected")

	w.HealAll()
	w.wantText(two, "late")
	w.wantClosed(two)
	w.wantText(w.accept(1), "knock")
}

func TestOneWayCutHoldsWhatOneSideSendsWhoeverDialled(t *testing.T) {
	w := newWires(t)
	oneOut, twoIn := w.connect(1, 2)
	twoOut, oneIn := w.connect(2, 1)
	w.CutOneWay(1, 2)
	for _, pair := range [][2]net.Conn{{oneOut, twoIn}, {oneIn, twoOut}} {
		one, two := pair[0], pair[1]
		w.send(one, "held")
		w.wantSilence(two)
		w.send(two, "passed")
		w.wantText(one, "passed")
	}
}

func TestCutCallsSparesTheOtherSidesConnections(t *testing.T) {
	w := newWires(t)
	oneOut, twoIn := w.connect(1, 2)
	w.CutCalls(1, 2)
	w.send(oneOut, "held")
	w.wantSilence(twoIn)
	twoOut, oneIn := w.connect(2, 1)
	w.send(oneIn, "reply")
	w.wantText(twoOut, "reply")
}

func TestDroppedReplyNeverArrives(t *testing.T) {
	w := newWires(t)
	client, server := w.connect(Clients, 1)
	w.DropReplies(1)
	w.send(client, "request")
	w.wantText(server, "request")
	w.send(server, "reply")
	w.wantSilence(client)
	w.Heal(Clients, 1)
	w.wantClosed(client)
}

func TestDeadBrokerClosesConnectionsAtOnce(t *testing.T) {
	w := newWires(t)
	client, server := w.connect(Clients, 1)
	w.DropReplies(1)
	server.Close()
	testkit.Must(t, w.listeners[1].Close())
	w.wantClosed(client)
	// The reset can come soon enough to fail the dial.
	if conn, err := net.Dial("tcp", w.network.link(2, 1).addr()); err == nil {
		defer conn.Close()
		w.wantClosed(conn)
	}
}
