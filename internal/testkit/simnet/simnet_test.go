package simnet_test

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/simnet"
)

const address = "10.0.0.2:7420"

// A pair is a connection from machine 1 to machine 2.
type pair struct {
	*testing.T
	network        *simnet.Network
	dialer, server *simnet.Process
	near, far      net.Conn
}

func (p pair) write(conn net.Conn, text string) {
	p.Helper()
	_, err := io.WriteString(conn, text)
	testkit.Must(p, err)
}

// wantRead reads for up to a second.
func (p pair) wantRead(conn net.Conn, want string, ending error) {
	p.Helper()
	testkit.Must(p, conn.SetReadDeadline(time.Now().Add(time.Second)))
	got, err := io.ReadAll(conn)
	if string(got) != want {
		p.Fatalf("read %q, want %q", got, want)
	}
	if ending == nil {
		testkit.Must(p, err)
	} else {
		testkit.WantError(p, err, ending)
	}
}

func (p pair) wantDial(kind error) {
	p.Helper()
	_, err := p.dialer.Dial(p.Context(), address)
	testkit.WantError(p, err, kind)
}

func TestItBehavesAsTCPDoes(t *testing.T) {
	requests, replies := simnet.Route{Dialer: 1, Listener: 2}, simnet.Route{Dialer: 1, Listener: 2, Replies: true}
	for name, test := range map[string]func(pair){
		"a kill closes, and later dials are refused": func(p pair) {
			p.write(p.far, "a")
			p.write(p.far, "b")
			p.server.Kill()
			p.wantRead(p.near, "ab", nil)
			p.wantDial(syscall.ECONNREFUSED)
		},
		"a cut is silent, one way, and what it held arrives late": func(p pair) {
			p.network.Set(requests, simnet.Hold)
			p.write(p.far, "reply")
			p.wantRead(p.near, "reply", os.ErrDeadlineExceeded)
			p.write(p.near, "late")
			testkit.Must(p, p.near.Close())
			p.wantRead(p.far, "", os.ErrDeadlineExceeded)
			p.wantDial(context.DeadlineExceeded)
			p.network.Heal()
			p.wantRead(p.far, "late", nil)
		},
		"dropped bytes end in a reset": func(p pair) {
			p.network.Set(replies, simnet.Drop)
			p.write(p.far, "lost")
			p.network.Heal()
			p.write(p.far, "lost too")
			p.wantRead(p.near, "", syscall.ECONNRESET)
		},
		"a machine without power is silent, and resets once it is back": func(p pair) {
			p.server.PowerOff()
			p.write(p.near, "anyone?")
			p.wantRead(p.near, "", os.ErrDeadlineExceeded)
			p.wantDial(context.DeadlineExceeded)
			p.network.Start(2)
			p.wantRead(p.near, "", syscall.ECONNRESET)
		},
		"a frozen process takes connections and nothing else": func(p pair) {
			p.network.Freeze(2, true)
			_, err := p.dialer.Dial(p.Context(), address)
			testkit.Must(p, err)
			p.write(p.near, "wake up")
			p.wantRead(p.far, "", os.ErrDeadlineExceeded)
			p.network.Freeze(2, false)
			p.wantRead(p.far, "wake up", os.ErrDeadlineExceeded)
		},
		"a writer waits for the reader": func(p pair) {
			bulk := string(make([]byte, 4<<20))
			p.write(p.near, bulk)
			testkit.Must(p, p.near.SetWriteDeadline(time.Now().Add(time.Second)))
			_, err := io.WriteString(p.near, "more")
			testkit.WantError(p, err, os.ErrDeadlineExceeded)
			p.wantRead(p.far, bulk, os.ErrDeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := pair{T: t, network: simnet.New(1, time.Millisecond)}
				p.network.Assign("10.0.0.2", 2)
				p.dialer, p.server = p.network.Start(1), p.network.Start(2)
				listener, err := p.server.Listen(address)
				testkit.Must(t, err)
				p.near, err = p.dialer.Dial(t.Context(), address)
				testkit.Must(t, err)
				p.far, err = listener.Accept()
				testkit.Must(t, err)
				test(p)
			})
		})
	}
}
