package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/format/rpccodec"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxRPCBytes = 32 << 20
	// streamWindowBytes is also the most that a broker can send ahead of a reader.
	streamWindowBytes = 16 << 20
	socketBufferBytes = 512 << 10
	// suspectFor is how long a broker that failed a call is asked last. It is
	// short, because the others may be the ones that are out of date.
	suspectFor = time.Second
)

func (p *brokerPool) dial(address string) (conn *brokerConn, err error) {
	conn = new(brokerConn)
	// With passthrough, every reconnection resolves the name anew.
	conn.grpc, err = grpc.NewClient("passthrough:///"+address, append(slices.Clone(p.options),
		grpc.WithTransportCredentials(watchedTransport{p.transport, conn}),
		grpc.WithPerRPCCredentials(&p.pin),
		grpc.WithNoProxy(),
		experimental.WithBufferPool(rpccodec.FramePool{}),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(4*streamWindowBytes),
		grpc.WithReadBufferSize(socketBufferBytes),
		grpc.WithWriteBufferSize(socketBufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRPCBytes), grpc.MaxCallSendMsgSize(maxRPCBytes), grpc.ForceCodecV2(rpccodec.Codec{})),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 200 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		// Pings find a dead connection whose calls are all given up before it is probed.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
	)...)
	conn.BrokerServiceClient = pb.NewBrokerServiceClient(conn.grpc)
	return conn, err
}

// brokerPool holds a connection to each broker, and knows which to ask first.
type brokerPool struct {
	seeds     []string
	transport credentials.TransportCredentials
	options   []grpc.DialOption
	pin       clusterPin

	mu        sync.Mutex
	conns     map[string]*brokerConn // nil once closed
	members   []string               // as the cluster last listed them
	learnedAt time.Time
	preferred string
	failedAt  map[string]time.Time
	turn      int
}

func newBrokerPool(seeds []string, transport credentials.TransportCredentials, options []grpc.DialOption) *brokerPool {
	return &brokerPool{seeds: slices.Clone(seeds), transport: transport, options: options, conns: map[string]*brokerConn{}, failedAt: map[string]time.Time{}}
}

func (p *brokerPool) get(address string) (*brokerConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, errClientClosed
	}
	conn := p.conns[address]
	if conn == nil {
		var err error
		if conn, err = p.dial(address); err != nil {
			return nil, fmt.Errorf("dial %q: %w", address, err)
		}
		p.conns[address] = conn
	}
	return conn, nil
}

// order lists every known address, in the order to ask them. It begins with the one
// wanted, or else the broker that last answered, so that a caller sees its own changes,
// or with rotate at a different one each time. Brokers that failed lately come last.
func (p *brokerPool) order(wanted string, rotate bool) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []string
	for _, address := range slices.Concat(p.seeds, p.members, []string{wanted}) {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	first := max(slices.Index(all, cmp.Or(wanted, p.preferred)), 0)
	if rotate {
		p.turn = (p.turn + 1) % len(all)
		first = p.turn
	}
	var trusted, suspects []string
	for _, address := range slices.Concat(all[first:], all[:first]) {
		if time.Since(p.failedAt[address]) < suspectFor {
			suspects = append(suspects, address)
		} else {
			trusted = append(trusted, address)
		}
	}
	return append(trusted, suspects...)
}

func (p *brokerPool) answered(address string, prefer bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.failedAt, address)
	if prefer {
		p.preferred = address
	}
}

func (p *brokerPool) neverAnswered() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.preferred == "" && len(p.members) == 0
}

func (p *brokerPool) suspect(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failedAt[address] = time.Now()
}

func (p *brokerPool) close() error {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	var errs []error
	for _, conn := range conns {
		errs = append(errs, conn.grpc.Close())
	}
	return errors.Join(errs...)
}

// networkCause drops gRPC's wrapping from the text of a connection error.
func networkCause(err error) string {
	text := status.Convert(err).Message()
	switch {
	case strings.Contains(text, notTLS):
		return "it does not use TLS"
	case strings.Contains(text, "error reading server preface") && !strings.Contains(text, "tls: "):
		return "it hung up at once, as a broker with TLS does to a client without"
	}
	for _, marker := range []string{"handshake failed: ", "connect: ", "Error while dialing: ", `desc = "`} {
		if _, after, found := strings.Cut(text, marker); found {
			return strings.TrimSuffix(after, `"`)
		}
	}
	return text
}

// runStream opens a stream to a broker, runs send on it in the background, and passes each response
// to receive. It returns why the stream ended, once send has returned: only Recv gives the reason.
func runStream[Req, Resp any](ctx context.Context, brokers *brokerPool, address string,
	open func(pb.BrokerServiceClient, context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Req, Resp], error),
	send func(context.Context, grpc.BidiStreamingClient[Req, Resp]), receive func(*Resp),
) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	broker, err := brokers.get(address)
	if err != nil {
		return err
	}
	defer broker.watch()()
	stream, err := open(broker, ctx)
	if err != nil {
		return err
	}
	sender.Go(func() { send(ctx, stream) })
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		receive(resp)
	}
}

// streamBroke describes the end of a stream to the broker at address.
func streamBroke(address string, err error) error {
	if refusal := fromStatus(err); errors.Is(refusal, ErrUnauthenticated) {
		return refusal
	}
	return failure(fmt.Sprintf("broker %s: %s", address, networkCause(err)), ErrUnavailable)
}
