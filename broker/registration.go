package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
)

// ErrDecommissioned ends a node that the cluster has removed.
var ErrDecommissioned = errors.New("this broker has been decommissioned; its directory can be deleted")

const (
	standingInterval = time.Second
	retryInterval    = 250 * time.Millisecond
	// refusalGrace outlasts the leader's belief that a broker which died in silence is running, and holds its id.
	refusalGrace = 2 * time.Second
)

var errNoLeader = errors.New("it cannot reach a majority of the cluster")

// registration keeps a node's entry in the metadata true, and finds out when it has no place there.
//
// The node's own replica cannot show that. A broker that is removed, or whose id passes to another
// disk, is dropped from the metadata group, and its replica names it as a member for ever. So it
// registers at every start, and again whenever the leader does not report it as level with the rest.
// A registration that changes nothing writes nothing.
//
// A disk that comes back takes its id again as the Raft member that it always was. That is safe:
// it has all its own votes and entries, and the disk that stood in for it was another member.
type registration struct {
	node    *Node
	member  *member
	self    *statepb.Broker
	inquiry *inquiry
	// refusedAt is zero unless the last attempt was refused.
	refusedAt time.Time
}

// stayRegistered returns when ctx ends, or with the reason why the node cannot be a member.
func (n *Node) stayRegistered(ctx context.Context, m *member, addresses map[int32]string) error {
	identity := n.identity.Load()
	r := &registration{node: n, member: m, inquiry: newInquiry(n, m, addresses), self: &statepb.Broker{
		Id: identity.Node, Disk: identity.Disk, Address: n.options.Advertise, KafkaAddress: n.options.KafkaAdvertise,
		Rack: n.options.Rack, FeatureLevel: metadata.FeatureLevel,
	}}
	n.setWaiting(errNoLeader.Error())
	// A supervisor starts it again and again, and it must take no write before its old peers have called.
	if identity.Displaced {
		wait.Sleep(ctx, registrationWait)
	}
	// First, so that a directory that is not where it belongs does not move its broker here.
	if err := r.inquiry.ask(ctx, startupProbeTimeout); err != nil {
		return err
	}
	for ctx.Err() == nil {
		leaders := m.host.LeadersChanged()
		if r.inGoodStanding() {
			r.inquiry.settle(ctx)
		} else if err := r.renew(ctx); err != nil {
			return err
		}
		if wait.Closed(m.ready) || !r.refusedAt.IsZero() {
			wait.Sleep(ctx, standingInterval)
		} else {
			wait.For(ctx, leaders, retryInterval)
		}
	}
	return ctx.Err()
}

// inGoodStanding sends no message, so an idle cluster stays idle.
func (r *registration) inGoodStanding() bool {
	view := r.member.metadata.View()
	info, _ := r.member.host.LeaderOf(metadata.GroupID)
	return wait.Closed(r.member.ready) && proto.Equal(view.Broker(r.self.GetId()), r.self) && !view.Draining(r.self.GetId()) &&
		slices.Contains(info.InSync, r.self.GetId()) && info.SettledEpoch == view.Index()
}

// renew fails only if the node must stop.
func (r *registration) renew(ctx context.Context) error {
	err := r.register(ctx)
	code := errcode.CodeOf(err)
	if code != errcode.Invalid {
		r.refusedAt = time.Time{}
	}
	switch {
	case err == nil:
		r.node.markReady(r.member)
		r.inquiry.settle(ctx)
	case code == errcode.UnknownBroker:
		return ErrDecommissioned
	case code != errcode.Invalid:
		return r.inquiry.askIfDue(ctx)
	case r.refusedAt.IsZero():
		r.refusedAt = time.Now()
	case time.Since(r.refusedAt) >= refusalGrace:
		return fmt.Errorf("the cluster refuses this broker: %w", err)
	}
	return nil
}

func (r *registration) register(ctx context.Context) error {
	if _, led := r.member.host.LeaderOf(metadata.GroupID); !led {
		return errNoLeader
	}
	if err := r.member.metadata.Register(ctx, r.self); err != nil {
		return err
	}
	_, err := r.member.metadata.Sync(ctx)
	return err
}
