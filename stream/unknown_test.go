package stream_test

import (
	"context"
	"errors"
	"io"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

// relay stands between a client and its broker. While it is deaf, the end of a
// transaction is not answered. A takeover of a transactional id cures it.
type relay struct {
	broker  *grpc.ClientConn
	deaf    atomic.Bool
	deliver bool // the request still reaches the broker
}

// An empty message keeps whatever it is given as unknown fields.
func (r *relay) forward(_ any, in grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(in)
	if path.Base(method) == "InitTransactions" {
		r.deaf.Store(false)
	}
	lose, lost := path.Base(method) == "EndTransaction" && r.deaf.Load(), status.Error(codes.Unavailable, "lost")
	if lose && !r.deliver {
		return lost
	}
	out, err := r.broker.NewStream(in.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() { // ends with the call
		for m := new(emptypb.Empty); in.RecvMsg(m) == nil && out.SendMsg(m) == nil; {
			m = new(emptypb.Empty)
		}
		_ = out.CloseSend()
	}()
	for {
		m := new(emptypb.Empty)
		switch err := out.RecvMsg(m); {
		case lose:
			return lost
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if err := in.SendMsg(m); err != nil {
			return err
		}
	}
}

func TestACheckpointWhoseOutcomeIsUnknownCountsOnce(t *testing.T) {
	t.Parallel()
	for name, committed := range map[string]bool{"it committed": true, "it did not": false} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				r := newRig(t, 1)
				r.send(0, "a1 a6 a7")

				listener, err := virtual.Listen(t, testkit.ReserveAddr(t))
				testkit.Must(r.T, err)
				r.node.Config.Advertise = listener.Addr().String()
				r.node.Restart()
				relay := &relay{deliver: committed, broker: r.node.Dial(t, nil)}
				server := grpc.NewServer(grpc.UnknownServiceHandler(relay.forward))
				go func() { _ = server.Serve(listener) }()
				defer server.Stop()
				c, err := client.New(client.Config{Brokers: []string{listener.Addr().String()}, Timeout: 2 * time.Second, Dial: virtual.Dialer(t)})
				testkit.Must(r.T, err)
				defer c.Close()
				r.Eventually("the new address", func() bool {
					cluster, err := c.ClusterStatus(r.Ctx)
					return err == nil && cluster.Healthy && cluster.Brokers[0].Address == listener.Addr().String()
				})

				var d diary
				testkit.Must(r.T, counter(once, d.write, func(context.Context, stream.Batch[string]) error {
					relay.deaf.Store(len(d.all()) == 1)
					return nil
				}).Run(r.Ctx, c))
				if want := map[bool]int{true: 1, false: 2}[committed]; len(d.all()) != want || relay.deaf.Load() {
					t.Errorf("the sink got %v, want %d calls and a takeover", d.all(), want)
				}
				r.send(0, "a11")
				testkit.Must(r.T, r.run(counter(once)))
				r.holds("out", "a@0=1 a@5=2")
			})
		})
	}
}
