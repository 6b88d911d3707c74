package kafka

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// dismissing is a server on which a LeaveGroup dismisses its client, once a Heartbeat has begun behind it.
// A Heartbeat stands for a write: it begins when it is read, and is answered when release is closed.
func dismissing(t *testing.T, adjust func(*limits), release <-chan struct{}) (_ bare, begun *atomic.Int32) {
	begun = new(atomic.Int32)
	pipelined := make(chan struct{})
	await := func(ctx context.Context, event <-chan struct{}) {
		select {
		case <-event:
		case <-ctx.Done():
		}
	}
	return startBare(t, adjust,
		serve(0, 0, func(ctx context.Context, c *call, _ *kmsg.LeaveGroupRequest, _ *kmsg.LeaveGroupResponse) {
			await(ctx, pipelined)
			c.dismiss = true
		}),
		pipeline(0, 0, func(ctx context.Context, _ *call, request *kmsg.HeartbeatRequest) finisher {
			if begun.Add(1) == 1 {
				close(pipelined)
			}
			return func() (kmsg.Response, error) {
				await(ctx, release)
				return request.ResponseKind(), ctx.Err()
			}
		})), begun
}

func TestADismissedClientHearsOfEveryWriteThatWasBegunAndNoOtherBegins(t *testing.T) {
	for name, late := range map[string]int{"nothing follows": 0, "more writes follow": 2 * maxPipelined} {
		t.Run(name, func(t *testing.T) {
			release := make(chan struct{})
			b, begun := dismissing(t, nil, release)
			conn := b.send(frameOf(&kmsg.LeaveGroupRequest{}, 1), frameOf(&kmsg.HeartbeatRequest{}, 2))
			b.expectAnswer(conn, 1)
			for range late {
				_, _ = conn.Write(frameOf(&kmsg.HeartbeatRequest{}, 3)) // a failure shows in the answers
			}
			close(release)
			b.expectAnswer(conn, 2)
			if id, _, err := readResponse(conn); !errors.Is(err, io.EOF) {
				t.Errorf("after the last answer came response %d (%v), want an orderly end", id, err)
			}
			if count := begun.Load(); count != 1 {
				t.Errorf("%d writes were begun, and one was answered", count)
			}
		})
	}
}

func TestADismissalDoesNotWaitForEverForAnAnswer(t *testing.T) {
	b, _ := dismissing(t, func(l *limits) { l.dismissal = 50 * time.Millisecond }, nil)
	conn := b.send(frameOf(&kmsg.LeaveGroupRequest{}, 1), frameOf(&kmsg.HeartbeatRequest{}, 2))
	b.expectAnswer(conn, 1)
	b.expectClosed(conn, "an answer that never comes")
}
