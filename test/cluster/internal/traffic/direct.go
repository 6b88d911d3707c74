package traffic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// The calls in this file go once to any broker, past the client library. That would
// avoid a broker that is cut off, and hide in one call several that may each take effect.

const (
	directTimeout = 500 * time.Millisecond
	// maxUnknownSeeks, for each actor and group, keeps the checker's search short.
	maxUnknownSeeks = 3
)

var storeGroups = []string{"ledger", "audit", "export"}

// A directory has a connection to each broker that has been called.
type directory struct {
	dial   dialer
	redial time.Duration

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

func (d *directory) get(address string) (api.BrokerServiceClient, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conns[address] == nil {
		options := []grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: d.redial, Multiplier: 1, MaxDelay: d.redial},
				MinConnectTimeout: 5 * time.Second,
			}),
			// A connection that is not idle would go on dialling a dead broker through a rest.
			grpc.WithIdleTimeout(time.Minute),
		}
		if d.dial != nil {
			options = append(options, grpc.WithContextDialer(d.dial))
		}
		conn, err := grpc.NewClient("passthrough:///"+address, options...)
		if err != nil {
			return nil, err
		}
		if d.conns == nil {
			d.conns = map[string]*grpc.ClientConn{}
		}
		d.conns[address] = conn
	}
	return api.NewBrokerServiceClient(d.conns[address]), nil
}

func (d *directory) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.conns {
		conn.Close()
	}
	d.conns = nil
}

// once makes one attempt at a call, and returns when it ran and what the API promises of its effect.
func (a *actor) once(call func(context.Context, api.BrokerServiceClient, grpc.CallOption) error) (history.Span, history.Outcome, error) {
	address := a.answering
	if address == "" || !a.conductor.in(urgent) {
		address = pick(a.random, a.Brokers()...)
	}
	a.answering = ""
	broker, err := a.direct.get(address)
	if err != nil {
		return history.Span{}, history.Refused, err
	}
	ctx, cancel := context.WithTimeout(a.ctx, directTimeout)
	defer cancel()
	var reached peer.Peer
	start := a.Recorder.Now()
	err = call(ctx, broker, grpc.Peer(&reached))
	span := a.Recorder.Since(start)
	if err == nil {
		a.answering = address
		return span, history.Done, nil
	}
	for _, detail := range status.Convert(err).Details() {
		if e, ok := detail.(*api.Error); ok && e.GetCode() != api.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN {
			return span, history.Refused, err
		}
	}
	if reached.Addr == nil {
		return span, history.Refused, err
	}
	return span, history.Unknown, err
}

// useOffsetStore commits, seeks and fetches. Offsets mostly rise, and some commits are below the last.
func (a *actor) useOffsetStore() {
	unknownSeeks := map[string]int{}
	for a.pace(40 * time.Millisecond) {
		group, level := choose(a, storeGroups), a.Recorder.Now().Microseconds()
		switch n := a.random.IntN(10); {
		case a.conductor.in(urgent):
			a.store(history.Commit, group, level)
		case n < 5:
			_ = a.fetchStored(group) // It is in the history.
		case n < 9 || unknownSeeks[group] == maxUnknownSeeks:
			a.store(history.Commit, group, level+a.random.Int64N(300_000))
		case a.store(history.Seek, group, a.random.Int64N(level)) == history.Unknown:
			unknownSeeks[group]++
		}
	}
}

func (a *actor) store(call history.OffsetCall, group string, offset int64) history.Outcome {
	op := history.OffsetOp{Call: call, Group: group, Partition: events[0], Offset: offset}
	offsets := []*api.GroupOffset{{Topic: op.Partition.Topic, Partition: op.Partition.Number, Offset: offset}}
	op.Span, op.Outcome, _ = a.once(func(ctx context.Context, broker api.BrokerServiceClient, o grpc.CallOption) (err error) {
		if call == history.Seek {
			_, err = broker.SeekGroup(ctx, &api.SeekGroupRequest{Group: group, Offsets: offsets}, o)
		} else {
			_, err = broker.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: group, Offsets: offsets}, o)
		}
		return err
	})
	a.Recorder.With(func(h *history.History) { h.OffsetOps = append(h.OffsetOps, op) })
	return op.Outcome
}

// fetch returns a group's offset in each partition of the events.
func (a *actor) fetch(group string) (offsets []int64, span history.Span, err error) {
	span, _, err = a.once(func(ctx context.Context, broker api.BrokerServiceClient, o grpc.CallOption) error {
		response, err := broker.FetchOffsets(ctx, &api.FetchOffsetsRequest{Group: group}, o)
		for _, p := range events {
			offsets = append(offsets, history.NoOffset)
			for _, committed := range response.GetOffsets() {
				if committed.GetTopic() == p.Topic && committed.GetPartition() == p.Number {
					offsets[p.Number] = committed.GetOffset()
				}
			}
		}
		return err
	})
	return offsets, span, err
}

func (a *actor) fetchStored(group string) error {
	offsets, span, err := a.fetch(group)
	if err == nil {
		op := history.OffsetOp{Span: span, Call: history.Fetch, Group: group, Partition: events[0], Offset: offsets[0], Outcome: history.Done}
		a.Recorder.With(func(h *history.History) { h.OffsetOps = append(h.OffsetOps, op) })
	}
	return err
}

func (a *actor) fetchProgress(group string) ([]int64, error) {
	offsets, span, err := a.fetch(group)
	if err != nil {
		return nil, err
	}
	a.Recorder.With(func(h *history.History) {
		for _, p := range events {
			h.Progress = append(h.Progress, history.Progress{Span: span, Group: group, Partition: p, Offset: offsets[p.Number]})
		}
	})
	return offsets, nil
}

func (a *actor) readEnd(p history.Partition) (offsets *api.PartitionOffsets, err error) {
	span, _, err := a.once(func(ctx context.Context, broker api.BrokerServiceClient, o grpc.CallOption) error {
		response, err := broker.ListOffsets(ctx, &api.ListOffsetsRequest{Topic: p.Topic, Partitions: []int32{p.Number}}, o)
		if err != nil {
			return err
		}
		if len(response.GetPartitions()) != 1 {
			err = fmt.Errorf("asked for the offsets of %v, got %v", p, response)
			a.note(err)
			return err
		}
		offsets = response.GetPartitions()[0]
		if offsets.GetError() != nil {
			return errors.New(offsets.GetError().GetMessage())
		}
		return nil
	})
	if err == nil {
		a.Recorder.With(func(h *history.History) {
			h.EndReads = append(h.EndReads, endReadOf(span, p, offsets))
		})
	}
	return offsets, err
}

func endReadOf(span history.Span, p history.Partition, offsets *api.PartitionOffsets) history.EndRead {
	return history.EndRead{
		Span: span, Partition: p, Offset: offsets.GetEndOffset(), LogStart: offsets.GetStartOffset(),
		LocalStart: offsets.GetLocalStartOffset(), RemoteEnd: offsets.GetRemoteEndOffset(),
	}
}

// watch reads end offsets and the groups' offsets. A read that fails says nothing.
func (a *actor) watch() {
	for a.pace(40 * time.Millisecond) {
		if a.random.IntN(3) == 0 {
			_, _ = a.fetchProgress(pick(a.random, a.groups...).Name)
		} else {
			_, _ = a.readEnd(pick(a.random, partitions...))
		}
	}
}
