package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// membership is a member's standing with the coordinator.
type membership struct {
	id       string
	joined   bool
	version  uint64
	releases []*pb.Assignment // repeated until an answer no longer lists them
	// interrupt cancels the heartbeat that is waiting, so that the next goes at once.
	interrupt context.CancelFunc
	// trouble is set while no heartbeat has succeeded for the client's whole timeout.
	trouble error

	// The coordinator gives the partitions to nobody else before leaseUntil.
	leaseUntil time.Time
	leaseTimer *time.Timer

	stuck   bool // the caller has not asked for a batch within ProcessingTimeout
	leaving bool // for that reason, and the coordinator has yet to be told
}

// join sends the first heartbeat. If its answer is lost for a whole session, the
// retry finds the member evicted, and it starts again as another.
func (g *Group) join(ctx context.Context) error {
	for began := time.Now(); ; g.resetMembership() {
		err := g.heartbeat(ctx)
		if codeOf(err) != pb.ErrorCode_ERROR_CODE_UNKNOWN_MEMBER || time.Since(began) > g.client.timeout {
			return err
		}
	}
}

// keepAlive sends heartbeats, and joins again when it must, for the member's life.
func (g *Group) keepAlive() {
	for g.life.Err() == nil {
		err := g.leaveIfStuck()
		if err == nil {
			err = g.heartbeat(g.life)
		}
		switch {
		case err == nil, errors.Is(err, context.Canceled):
		case codeOf(err) == pb.ErrorCode_ERROR_CODE_UNKNOWN_MEMBER:
			g.resetMembership()
		case errors.Is(err, ErrFenced), errors.Is(err, ErrInvalid), notFound(err), forbidden(err):
			g.end(err)
		default:
			g.mu.Lock()
			g.trouble = fmt.Errorf("heartbeat of group %q: %w", g.cfg.Group, err)
			g.mu.Unlock()
			g.wakeReader()
			wait.Sleep(g.life, retryPause)
		}
	}
}

// leaveIfStuck leaves the group until the caller that is stuck comes back. The next
// heartbeat still uses the old id: that way a static member learns if it has been
// replaced meanwhile, rather than fence its successor.
func (g *Group) leaveIfStuck() error {
	g.mu.Lock()
	leaving := g.leaving
	g.mu.Unlock()
	if !leaving {
		return nil
	}
	g.cfg.Logger.Warn("leaving the group until it is read again: no batch was asked for within ProcessingTimeout", "processing_timeout", g.cfg.ProcessingTimeout)
	if err := g.leave(g.life); err != nil {
		return err
	}
	for {
		g.mu.Lock()
		stuck := g.stuck
		g.leaving = stuck
		g.mu.Unlock()
		if !stuck {
			return nil
		}
		select {
		case <-g.returned:
		case <-g.life.Done():
			return g.life.Err()
		}
	}
}

func (g *Group) resetMembership() {
	g.cfg.Logger.Warn("the group no longer has this member; joining again", "member", g.MemberID())
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dropAll("the member was evicted")
	g.id, g.joined, g.version, g.releases = rand.Text(), false, 0, nil
}

// leaseAnswer is an answer with the time at which its own attempt was sent.
type leaseAnswer struct {
	*pb.HeartbeatResponse
	sentAt time.Time
}

func timedHeartbeat(broker pb.BrokerServiceClient, ctx context.Context, req *pb.HeartbeatRequest, opts ...grpc.CallOption) (leaseAnswer, error) { //nolint:revive // the order of a method expression
	sentAt := time.Now()
	resp, err := broker.Heartbeat(ctx, req, opts...)
	return leaseAnswer{resp, sentAt}, err
}

func (g *Group) heartbeat(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req := g.nextHeartbeat(cancel)
	// Two waits, and a third at another broker if the first stays silent, fit in a session.
	kind := callKind{hedgeAfter: time.Duration(req.GetMaxWaitMs())*time.Millisecond + min(g.cfg.SessionTimeout/5, reading.hedgeAfter)}
	var subjects []subject
	for _, topic := range req.GetJoin().GetTopics() {
		subjects = append(subjects, subject{topic: topic})
	}
	answer, err := callAbout(ctx, g.client, kind, timedHeartbeat, req, subjects...)
	if err == nil {
		g.accept(answer)
	}
	return err
}

func (g *Group) nextHeartbeat(interrupt context.CancelFunc) *pb.HeartbeatRequest {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.interrupt = interrupt
	cfg := &g.cfg
	req := &pb.HeartbeatRequest{Group: cfg.Group, MemberId: g.id, StaticId: cfg.StaticID, SeenVersion: g.version, Release: slices.Clone(g.releases)}
	if !g.joined {
		req.Join = &pb.Join{
			Topics: cfg.Topics, ClientName: cfg.ClientName, SessionTimeoutMs: millisUp(cfg.SessionTimeout),
			ReleaseTimeoutMs: millisUp(cfg.ProcessingTimeout), OffsetRetentionMs: millisUp(cfg.OffsetRetention),
		}
	}
	if len(g.releases) == 0 && time.Until(g.leaseUntil) > cfg.SessionTimeout/2 {
		req.MaxWaitMs = int32(min(cfg.SessionTimeout/5, g.client.timeout/4, time.Second).Milliseconds())
	}
	return req
}

type grantKey struct {
	TopicPartition
	grant uint64
}

func grantOf(a *pb.Assignment) grantKey {
	return grantKey{TopicPartition{a.GetTopic(), a.GetPartition()}, a.GetGrant()}
}

// accept brings the assignments into line with an answer. Those that it does not change are not disturbed.
func (g *Group) accept(answer leaseAnswer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.joined, g.version, g.trouble = true, answer.GetVersion(), nil
	if g.leaving || g.life.Err() != nil {
		return
	}
	g.leaseUntil = answer.sentAt.Add(g.cfg.SessionTimeout)
	g.leaseTimer.Reset(time.Until(g.leaseUntil))

	listed := map[grantKey]*pb.Assignment{}
	for _, a := range answer.GetAssignments() {
		listed[grantOf(a)] = a
	}
	g.releases = slices.DeleteFunc(g.releases, func(a *pb.Assignment) bool { return listed[grantOf(a)] == nil })
	for _, a := range g.releases {
		delete(listed, grantOf(a))
	}
	for _, a := range g.assignments {
		if listed[a.grantKey] == nil {
			a.drop("the group has taken it away")
		}
	}
	for key, granted := range listed {
		a := g.assignments[key.TopicPartition]
		if a == nil {
			a = g.newAssignment(granted)
		}
		if granted.GetRevoked() {
			a.revoke()
		} else if a.owned.Err() != nil && g.leased() {
			a.owned, a.disown = context.WithCancelCause(g.life)
		}
	}
	g.wakeReader()
}

func (g *Group) leased() bool { return time.Now().Before(g.leaseUntil) }

// checkLease stops the work on partitions that may have other owners by now. The
// assignments stay, because the next answer may show that they do not.
func (g *Group) checkLease() {
	if g.leased() {
		return
	}
	for _, a := range g.assignments {
		a.disown(a.notOwned("no heartbeat succeeded within SessionTimeout"))
		// The caller may drop the batch in hand on that warning, and a later commit must not pass it.
		if a.committed < a.delivered {
			a.rewindDue, g.unprepared = true, true
		}
	}
}

// doubtLease hands out no more batches until the coordinator has been heard again.
func (g *Group) doubtLease() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.leaseUntil = time.Time{}
	g.interrupt()
}

// startClock gives the caller a whole ProcessingTimeout to ask for the next batch.
func (g *Group) startClock() {
	g.busySince = time.Now()
	if g.life.Err() == nil {
		g.watchdog.Reset(g.cfg.ProcessingTimeout)
	}
}

// stopClock notes that the caller is waiting, and resumeClock that it no longer is.
func (g *Group) stopClock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.busySince = time.Time{}
}

func (g *Group) resumeClock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.startClock()
}

func (g *Group) emptyHanded() bool { return len(g.assignments) == 0 && len(g.hand) == 0 }

func (g *Group) checkStuck() {
	if g.emptyHanded() || g.busySince.IsZero() || time.Since(g.busySince) < g.cfg.ProcessingTimeout {
		return
	}
	g.stuck, g.leaving = true, true
	g.dropAll(fmt.Sprintf("the member left, because no batch was asked for within its ProcessingTimeout of %v", g.cfg.ProcessingTimeout))
	g.interrupt()
}
