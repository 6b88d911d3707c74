package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/credential"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const patience = 20 * time.Second

// bare is a server with no node behind it. It answers ApiVersions, and whatever a test adds.
type bare struct {
	*Server
	t    *testing.T
	addr string
}

func newBare(config Config, l limits) *Server {
	s := newServer(config, l)
	s.handlers = maps.Clone(apis) // which tests add to
	s.featureLevel = func(context.Context) (uint32, error) { return 1, nil }
	return s
}

func startBare(t *testing.T, adjust func(*limits), extra ...handler) bare {
	l := defaultLimits
	if adjust != nil {
		adjust(&l)
	}
	s := newBare(Config{Service: func() (*Services, error) { return nil, nil }, Chain: &chain.Chain{Guard: access.Open()}, Logger: testkit.Quiet}, l)
	for _, h := range extra {
		s.handlers[h.key] = h
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { s.Serve(t.Context(), listener) })
	t.Cleanup(func() {
		serving.Wait()
		for _, p := range []*admit.Pool{s.requests, s.elements, s.responses} {
			if p.Usage() != (admit.Usage{}) {
				t.Errorf("a pool was not given back: %+v", p.Usage())
			}
		}
	})
	return bare{s, t, listener.Addr().String()}
}

func (b bare) send(chunks ...[]byte) net.Conn {
	b.t.Helper()
	conn, err := net.Dial("tcp", b.addr)
	testkit.Must(b.t, err)
	b.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = conn.Write(slices.Concat(chunks...)) // the server may hang up first
	return conn
}

func readResponse(conn net.Conn) (correlationID int32, body []byte, err error) {
	var head [8]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return 0, nil, err
	}
	body = make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err = io.ReadFull(conn, body)
	return int32(binary.BigEndian.Uint32(head[4:])), body, err
}

func (b bare) expectAnswer(conn net.Conn, correlationID int32) []byte {
	b.t.Helper()
	got, body, err := readResponse(conn)
	if err != nil || got != correlationID {
		b.t.Fatalf("got response %d (%v), want %d", got, err, correlationID)
	}
	return body
}

func (b bare) expectServed(conn net.Conn) {
	b.t.Helper()
	_, _ = conn.Write(frameOf(kmsg.NewPtrApiVersionsRequest(), 42))
	b.expectAnswer(conn, 42)
}

func (b bare) expectClosed(conn net.Conn, why string) {
	b.t.Helper()
	if count, err := conn.Read(make([]byte, 1)); count > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		b.t.Errorf("%s: the connection was not closed (%d bytes, %v)", why, count, err)
	}
}

func (b bare) await(what string, holds func() bool) {
	b.t.Helper()
	testkit.Within(patience).Until(b.t, what, holds)
}

func preambleOf(size uint32, key kmsg.Key, version int16) []byte {
	be := binary.BigEndian
	return be.AppendUint32(be.AppendUint16(be.AppendUint16(be.AppendUint32(nil, size), uint16(key)), uint16(version)), 1)
}

func TestABadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	// With no stall limit to speak of, each must be refused for what it is.
	b := startBare(t, func(l *limits) { l.stall = time.Hour })
	bystander := b.send()
	for why, frame := range map[string][]byte{
		"HTTP":                   []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":                    {0x16, 0x03, 0x01, 0x02, 0x00},
		"negative size":          {0xff, 0xff, 0xff, 0xff},
		"no size":                {0, 0, 0, 0},
		"oversized produce":      preambleOf(maxProduceBytes, kmsg.Produce, 9),
		"oversized metadata":     preambleOf(maxRequestBytes, kmsg.Metadata, 9),
		"unknown API":            preambleOf(100, 999, 0),
		"API that is not served": preambleOf(100, kmsg.LeaderAndISR, 0),
		"version too new":        preambleOf(100, kmsg.Fetch, 99),
		"version too old":        preambleOf(100, kmsg.Fetch, 3),
		"no client id":           preambleOf(8, kmsg.Metadata, 1),
		"false array length":     append(preambleOf(14, kmsg.Metadata, 1), 0, 0, 0x7f, 0xff, 0xff, 0xff),
		"too many items":         frameOf(&kmsg.DeleteGroupsRequest{Groups: make([]string, maxElements+1)}, 1),
	} {
		b.expectClosed(b.send(frame), why)
		b.expectServed(bystander)
	}
}

func TestATooNewApiVersionsGetsAnAnswerInVersionZero(t *testing.T) {
	b := startBare(t, nil)
	conn := b.send(preambleOf(11, kmsg.ApiVersions, 99), []byte("???"))
	var response kmsg.ApiVersionsResponse
	err := response.ReadFrom(b.expectAnswer(conn, 1))
	if err != nil || response.ErrorCode != kerr.UnsupportedVersion.Code || len(response.ApiKeys) != 1 || response.ApiKeys[0].MaxVersion != 5 {
		t.Fatalf("got %+v, %v", response, err)
	}
	b.expectServed(conn)
}

func TestLaterRequestsBeginWhileOneWaitsAndAllAreAnsweredInOrder(t *testing.T) {
	const count = 10
	var begun []int32
	all := make(chan struct{})
	b := startBare(t, nil, pipeline(0, 0, func(ctx context.Context, c *call, request *kmsg.HeartbeatRequest) finisher {
		if c.ClientID != "test" || c.Host() != "127.0.0.1" {
			t.Errorf("the client is %q at %q", c.ClientID, c.Host())
		}
		if begun = append(begun, request.Generation); len(begun) == count {
			close(all)
		}
		return func() (kmsg.Response, error) {
			select {
			case <-all:
			case <-ctx.Done():
			}
			return request.ResponseKind(), nil
		}
	}))
	var frames [][]byte
	for i := range int32(count) {
		frames = append(frames, frameOf(&kmsg.HeartbeatRequest{Generation: i}, i))
	}
	conn := b.send(frames...)
	for i := range int32(count) {
		b.expectAnswer(conn, i)
	}
	<-all
	if !slices.IsSorted(begun) {
		t.Fatalf("the requests began in the order %v", begun)
	}
}

func TestSmallRequestsPassWhileAStalledSenderHoldsTheBudget(t *testing.T) {
	large := frameOf(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", 3*smallFrameBytes)}, 7)
	b := startBare(t, func(l *limits) { l.requestBytes, l.stall = admit.Limits{Line: len(large)}, time.Hour })
	stalled := b.send(large[:2*smallFrameBytes])
	b.await("the budget is spent", func() bool { return b.requests.Usage().Borrowed == len(large) })
	waiting := b.send(large)
	b.expectServed(b.send())
	stalled.Close()
	b.expectAnswer(waiting, 7)
}

func TestIdleAndStalledConnectionsAreClosedButABusyOneIsNot(t *testing.T) {
	release := make(chan struct{})
	b := startBare(t, func(l *limits) { l.idle, l.stall = 300*time.Millisecond, 50*time.Millisecond },
		serve(0, 0, func(ctx context.Context, _ *call, _ *kmsg.HeartbeatRequest, _ *kmsg.HeartbeatResponse) {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}))
	busy := b.send(frameOf(&kmsg.HeartbeatRequest{}, 5))
	b.expectClosed(b.send(preambleOf(100, kmsg.Metadata, 1)), "half a frame")
	b.expectClosed(b.send(), "idle")
	close(release)
	b.expectAnswer(busy, 5)
}

func TestAClientThatDoesNotReadIsDropped(t *testing.T) {
	dropped := make(chan struct{})
	b := startBare(t, func(l *limits) { l.unread = 50 * time.Millisecond },
		serve(0, 0, func(ctx context.Context, _ *call, _ *kmsg.SyncGroupRequest, response *kmsg.SyncGroupResponse) {
			response.MemberAssignment = make([]byte, 32<<20)
			context.AfterFunc(ctx, func() { close(dropped) })
		}))
	b.send(frameOf(&kmsg.SyncGroupRequest{}, 1))
	select {
	case <-dropped:
	case <-time.After(patience):
		t.Fatal("the connection is still open")
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	b := startBare(t, func(l *limits) { l.connections = 1 })
	first := b.send()
	b.expectServed(first)
	b.expectClosed(b.send(), "one too many")
	first.Close()
	b.await("there is room again", func() bool {
		_, _, err := readResponse(b.send(frameOf(kmsg.NewPtrApiVersionsRequest(), 1)))
		return err == nil
	})
}

func TestAnAPIWithoutARuleIsForAdmins(t *testing.T) {
	authorize := func(caller *access.Caller, key kmsg.Key) error {
		return new(chain.Chain).Begin(&access.Request{Caller: caller}, chain.Steps{Authorize: authorizer(key, caller)})
	}
	if err := authorize(nil, kmsg.CreateDelegationToken); errcode.CodeOf(err) != errcode.Unauthenticated {
		t.Errorf("nobody got %v", err)
	}
	for permission, want := range map[api.Permission]bool{api.Permission_PERMISSION_READ: false, api.Permission_PERMISSION_ADMIN: true} {
		user := oneUser{&api.User{Name: "u", Acls: []*api.Acl{{Permission: permission, Kind: api.ResourceKind_RESOURCE_KIND_CLUSTER}}}}
		user.user.Verifiers = []*api.Verifier{credential.Decoy(nil, "u", credential.SHA256)}
		var login access.Request
		_, conclude := access.NewGuard(user, testkit.Quiet).Challenge(&login, "u", credential.SHA256)
		testkit.Must(t, conclude(true))
		if err := authorize(login.Caller, kmsg.CreateDelegationToken); (err == nil) != want {
			t.Errorf("%s on the cluster got %v", permission, err)
		}
	}
}

type oneUser struct{ user *api.User }

func (o oneUser) Policy() *acl.Policy { return acl.NewPolicy([]*api.User{o.user}, nil) }
func (oneUser) Current() bool         { return true }

func (oneUser) CaughtUp() bool    { return true }
func (oneUser) ClusterID() string { return "cluster" }

func TestALoginNeedsTLSAndHasADeadline(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	pair, err := tls.LoadX509KeyPair(set.BrokerCert, set.BrokerKey)
	testkit.Must(t, err)
	l := defaultLimits
	l.login = 50 * time.Millisecond
	logger := testkit.Quiet
	b := bare{Server: newBare(Config{Chain: &chain.Chain{Guard: access.NewGuard(oneUser{}, logger)}, Logger: logger}, l), t: t}
	var serving sync.WaitGroup
	defer serving.Wait()
	for _, secured := range []bool{false, true} {
		near, far := net.Pipe()
		defer near.Close()
		_ = near.SetDeadline(time.Now().Add(patience))
		if secured {
			config := set.Client()
			config.ServerName = "localhost"
			near, far = tls.Client(near, config), tls.Server(far, &tls.Config{Certificates: []tls.Certificate{pair}})
		}
		serving.Go(func() { b.serveConnection(t.Context(), far) })
		if !secured {
			_, _ = near.Write(frameOf(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: credential.Plain}, 1)) // it is not read
		}
		b.expectClosed(near, fmt.Sprint("with TLS: ", secured))
	}
}

func TestEveryErrorHasACodeAndOnlyAnUnknownOutcomeTimesOut(t *testing.T) {
	for number, name := range api.ErrorCode_name {
		code := errcode.Code(number)
		if timesOut := errorCode(errcode.New(code, "")) == kerr.RequestTimedOut.Code; number != 0 && timesOut != (code == errcode.OutcomeUnknown) {
			t.Errorf("%s is reported as timed out: %t", name, timesOut)
		}
	}
	if got := errorCode(context.DeadlineExceeded); got != kerr.RequestTimedOut.Code {
		t.Errorf("an error without a code is reported as %v", kerr.ErrorForCode(got))
	}
}
