package client_test

import (
	"context"
	"errors"
	"iter"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// This file holds what the tests of groups and transactions share.

type loss int

const (
	loseNothing loss = iota
	loseRequest
	loseAnswer
)

// wire is the link between one client and the brokers.
type wire struct {
	mu     sync.Mutex
	losses map[string]loss // by method
	calls  map[string]int
	// repeats sends the first request of each method again.
	repeats map[string]func() error
}

func (w *wire) set(method string, l loss) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.losses[method] = l
}

func (w *wire) count(method string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[method]
}

func (w *wire) repeatFirst(method string) error {
	w.mu.Lock()
	repeat := w.repeats[method]
	w.mu.Unlock()
	return repeat()
}

func (w *wire) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	w.mu.Lock()
	l := w.losses[path.Base(method)]
	w.mu.Unlock()
	var err error
	if l != loseRequest {
		err = invoke(ctx, method, req, reply, conn, opts...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls[path.Base(method)]++
	if w.calls[path.Base(method)] == 1 {
		w.repeats[path.Base(method)] = func() error { return invoke(context.WithoutCancel(ctx), method, req, &emptypb.Empty{}, conn) }
	}
	if l != loseNothing {
		return status.Error(codes.Unavailable, "lost on the way")
	}
	return err
}

// another returns the cluster as a second client sees it, over a wire that can lose things.
func (c *cluster) another(timeout time.Duration) (*cluster, *wire) {
	c.T.Helper()
	other, w := *c, &wire{losses: map[string]loss{}, calls: map[string]int{}, repeats: map[string]func() error{}}
	cs, err := c.ClusterStatus(c.Ctx)
	testkit.Must(c.T, err)
	cfg := client.Config{Timeout: timeout}
	for _, b := range cs.Brokers {
		cfg.Brokers = append(cfg.Brokers, b.Address)
	}
	other.Driver = c.Nodes[1].Connect(c.T, cfg)
	testkit.Must(c.T, other.Intercept(w.intercept))
	return &other, w
}

// join makes a member of group "g", which reads topic "in" unless told otherwise.
func (c *cluster) join(cfg client.GroupConfig) *client.Group {
	c.T.Helper()
	cfg.Group = "g"
	if cfg.Topics == nil {
		cfg.Topics = []string{"in"}
	}
	if cfg.Logger == nil {
		cfg.Logger = testkit.Quiet
	}
	g, err := c.JoinGroup(c.Ctx, cfg)
	testkit.Must(c.T, err)
	return g
}

func (c *cluster) transactional(cfg client.TransactionConfig) *client.TransactionalProducer {
	c.T.Helper()
	cfg.ID, cfg.Partitioner = "x", client.ExplicitPartition
	tp, err := c.NewTransactionalProducer(c.Ctx, cfg)
	testkit.Must(c.T, err)
	c.T.Cleanup(tp.Close)
	return tp
}

// write returns a transaction's function that sends records, and then returns result.
func (c *cluster) write(records []client.Record, result error) func(*client.Txn) error {
	return func(tx *client.Txn) error {
		for _, r := range records {
			if _, err := tx.Send(c.Ctx, r); err != nil {
				return err
			}
		}
		return result
	}
}

// forward copies a batch to topic "out", and commits it, in tx.
func (c *cluster) forward(b client.Batch) func(*client.Txn) error {
	return func(tx *client.Txn) error {
		if err := c.write(letters("out", 0, text(b)), nil)(tx); err != nil {
			return err
		}
		return tx.CommitOffsets(c.Ctx, b)
	}
}

// batches returns a function that takes one turn of a loop over g.Batches.
func (c *cluster) batches(g *client.Group) func() client.Batch {
	next, stop := iter.Pull2(g.Batches(c.Ctx))
	c.T.Cleanup(stop)
	return func() client.Batch {
		c.T.Helper()
		b, err, _ := next()
		testkit.Must(c.T, err)
		return b
	}
}

// run starts g.Run, and returns a function that stops it.
func (c *cluster) run(g *client.Group, handler client.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(c.Ctx)
	result := make(chan error, 1)
	go func() { result <- g.Run(ctx, handler) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			c.T.Errorf("Run returned %v", err)
		}
	})
	c.T.Cleanup(stop)
	return stop
}

// drain reads g to its end, and commits each batch.
func (c *cluster) drain(g *client.Group) (values string) {
	c.T.Helper()
	testkit.Must(c.T, g.Run(c.Ctx, func(_ context.Context, b client.Batch) error {
		values += text(b)
		return nil
	}))
	testkit.Must(c.T, g.Close(c.Ctx))
	return values
}

func (c *cluster) describe() client.GroupDescription {
	c.T.Helper()
	d, err := c.DescribeGroup(c.Ctx, "g")
	if !errors.Is(err, client.ErrUnknownGroup) {
		testkit.Must(c.T, err)
	}
	return d
}

func (c *cluster) awaitNoLag() {
	c.T.Helper()
	c.Eventually("the lag to reach 0", func() bool {
		for _, p := range c.describe().Partitions {
			if p.Lag != 0 {
				return false
			}
		}
		return true
	})
}

func (c *cluster) awaitShare(g *client.Group, partitions int) {
	c.T.Helper()
	c.Eventually("the member's share", func() bool { return len(g.Assignment()) == partitions })
}

// wantOut checks the committed values of topic "out", in any order.
func (c *cluster) wantOut(want string) {
	c.T.Helper()
	c.wantRead(client.ReadConfig{Topic: "out", StopAtEnd: true}, want)
}

func receive[T any](c *cluster, ch <-chan T) T {
	c.T.Helper()
	select {
	case v := <-ch:
		return v
	case <-c.Ctx.Done():
		c.T.Fatal("timed out waiting for a handler")
		panic("unreachable")
	}
}

func text(b client.Batch) string {
	var s strings.Builder
	for _, r := range b.Records {
		s.Write(r.Value)
	}
	return s.String()
}

func wantText(t *testing.T, b client.Batch, want string) client.Batch {
	t.Helper()
	if got := text(b); got != want {
		t.Fatalf("got the batch %q, want %q", got, want)
	}
	return b
}

// wantError checks that err matches each of kinds, and none of the other outcomes of a transaction.
func wantError(t *testing.T, err error, kinds ...error) {
	t.Helper()
	wanted := errors.Join(kinds...)
	for _, kind := range append(kinds, client.ErrAborted, client.ErrOutcomeUnknown, client.ErrFenced) {
		if errors.Is(err, kind) != errors.Is(wanted, kind) {
			t.Fatalf("got the error %v, want one that matches just %q", err, kinds)
		}
	}
}

// pipeline starts a broker with the topics "in", which holds input in one partition, and "out".
func pipeline(t *testing.T, input string) *cluster {
	virtual.Parallel(t)
	c := startCluster(t, 1)
	c.Create("in", 1)
	c.Create("out", 1)
	c.Send(letters("in", 0, input)...)
	return c
}
