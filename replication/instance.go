package replication

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// never stands for no timer. Raft waits for up to three times its settings, which must not overflow.
	never = 90 * 365 * 24 * time.Hour
	// raftBatch bounds the entries in one log write.
	raftBatch = 128
)

var errReplicaStopped = errcode.New(errcode.Unavailable, "the replica is not running")

// instance is one life of a raft.Raft over a replica.
type instance struct {
	group   *Group
	replica *replica
	log     Log
	raft    *raft.Raft
	rpcs    chan raft.RPC

	// ctx ends when the instance fails or is stopped. From then on it answers nothing.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// leader is set on Raft's main goroutine before it writes anything in a term
	// that it leads, and cleared there before it writes anything for another leader.
	leader atomic.Pointer[Leader]
	// followedTerm is the last term in which an append from the leader was accepted.
	followedTerm atomic.Uint64
}

func startInstance(r *replica) (*instance, error) {
	g := r.group
	in := &instance{group: g, replica: r, log: r.log, rpcs: make(chan raft.RPC)}
	in.ctx, in.cancel = context.WithCancel(g.ctx)
	if err := in.startRaft(); err != nil {
		in.cancel()
		return nil, err
	}
	// With no timers, Raft does nothing until it is sent a message.
	in.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok {
			in.stateChanged(state)
		}
		return false
	}))
	return in, nil
}

func (in *instance) startRaft() error {
	at, members := in.replica.position()
	unapplied, err := in.membershipsAfter(at.Index)
	if err != nil {
		return err
	}
	config := &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  serverID(in.group.host.self),
		HeartbeatTimeout:         never,
		ElectionTimeout:          never,
		LeaderLeaseTimeout:       never,
		SnapshotInterval:         never,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		CommitTimeout:            5 * time.Millisecond, // until an idle follower's append is parked
		MaxAppendEntries:         raftBatch,
		BatchApplyCh:             true,
		PreVoteDisabled:          true, // see election.go
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
	in.raft, err = raft.NewRaft(config, committer{in}, &skeleton{in, unapplied}, in.group.ballot, startingPoint{at, members}, transport{in})
	return err
}

func (in *instance) membershipsAfter(applied uint64) (map[uint64]membership, error) {
	found := map[uint64]membership{}
	for next, last := applied+1, in.log.Last().Index; next <= last; {
		entries, err := in.replica.Read(in.ctx, next, last, applyBytes)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Kind == statemachine.KindMembership {
				if found[entry.Index], err = decodeMembership(entry.Head); err != nil {
					return nil, err
				}
			}
		}
		next += uint64(len(entries))
	}
	return found, nil
}

func (in *instance) stateChanged(state raft.RaftState) {
	switch state {
	case raft.Shutdown:
		// Reported on the goroutine of stop, which has already ended the leader's context.
	case raft.Leader:
		leader := newLeader(in, in.raft.CurrentTerm())
		in.group.ballot.update(func(s *ballotState) { s.ledTerm = leader.term })
		in.leader.Store(leader)
		in.tasks.Go(leader.run)
	default:
		if leader := in.leader.Swap(nil); leader != nil {
			leader.cancel()
		}
	}
}

// leading returns the current term of leadership, if there is one.
func (in *instance) leading() *Leader {
	if in == nil {
		return nil
	}
	if leader := in.leader.Load(); leader != nil && leader.ctx.Err() == nil {
		return leader
	}
	return nil
}

// members returns the latest membership in the log, committed or not.
func (in *instance) members() membership {
	return membershipFromRaft(in.raft.GetConfiguration().Configuration())
}

func (in *instance) committed(index uint64) {
	if in.ctx.Err() != nil {
		return
	}
	_ = in.check(in.replica.applyThrough(in.ctx, index, func(index uint64, out outcome) {
		if leader := in.leader.Load(); leader != nil {
			leader.resolve(index, out)
		} else {
			in.log.Uncache(index)
		}
	}))
}

// check stops the replica if err, from its disk or its machine, is not nil.
func (in *instance) check(err error) error {
	if err != nil && in.ctx.Err() == nil {
		in.group.fail(err)
		in.cancel()
		in.group.host.wakeSupervisor()
	}
	return err
}

// deliver hands a message to Raft and returns its response, once what the
// response says of term and vote is on disk.
func deliver[Response any](in *instance, command raft.WithRPCHeader) (*Response, error) {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case in.rpcs <- raft.RPC{Command: command, RespChan: responses}:
	case <-in.ctx.Done():
		return nil, errReplicaStopped
	}
	answer := <-responses // Raft answers whatever it has taken
	if answer.Error != nil {
		return nil, answer.Error
	}
	if in.check(in.group.ballot.flush()) != nil || in.ctx.Err() != nil {
		return nil, errReplicaStopped
	}
	return answer.Response.(*Response), nil
}

func headerFrom(sender statemachine.Member) raft.RPCHeader {
	id := []byte(serverID(sender))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}

func (in *instance) stop() {
	in.cancel()
	_ = in.raft.Shutdown().Error() // only waits
	in.tasks.Wait()
}
