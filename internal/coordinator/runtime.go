package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// tickInterval is how often a coordinator's leader looks for silent members and overdue transactions.
	tickInterval = 200 * time.Millisecond
	// sweepInterval is how often it looks for what has expired, and for changed topics.
	sweepInterval = time.Second
	// sweptPerInterval spaces the sweeps of a large coordinator, so that they cost no more than a small one's. A change of topics is still swept at once.
	sweptPerInterval = 10_000
)

// runtime is a coordinator for one term of this node's leadership. A new leader
// starts with none of what it keeps, and so gives every member a whole session.
type runtime struct {
	*env
	leader   *forward.Term[*coordstate.Machine]
	sessions sessions
	// openSince belongs to the goroutine that runs run.
	openSince openSince
	// assigning has at most one Assign on its way for each group.
	assigning singleflight.Group

	mu sync.Mutex
	// kafkaGroups has the groups whose members are Kafka's clients, or are about to be.
	kafkaGroups map[string]*kafkaGroup
	// marking has the decisions whose markers are being written, by serial.
	marking map[uint64]chan struct{}
}

func (s *env) startRuntime(leader forward.Leader) *runtime {
	r := &runtime{
		env: s, leader: forward.TermOf[*coordstate.Machine](leader), sessions: sessions{byMember: map[memberKey]*session{}},
		kafkaGroups: map[string]*kafkaGroup{}, marking: map[uint64]chan struct{}{},
	}
	s.Tasks.Go(r.run)
	return r
}

// watchLeadership starts the runtimes that no request has, since sessions and transactions must time out without one.
func (s *env) watchLeadership(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.Host.LeadersChanged()
		s.terms.Prune()
		s.leading(s.Metadata.View())
		wait.For(ctx, changed, sweepInterval)
	}
}

// leading returns a runtime for each coordinator, which is nil unless this node leads it.
func (s *env) leading(view *metadata.View) (runtimes []*runtime) {
	for _, id := range metadata.PartitionsOf(view.Coordinators()) {
		runtimes = append(runtimes, s.terms.Leading(id.RaftGroup()))
	}
	return runtimes
}

// run does a coordinator's own work until its term ends.
func (r *runtime) run(ctx context.Context) {
	r.adoptKafkaGroups()
	var sweptBy *metadata.View
	for swept := time.Now(); ctx.Err() == nil && !r.leader.Ended(); {
		r.evictSilent(ctx)
		r.tickKafkaGroups()
		r.resolveTransactions(ctx)
		view, pause := r.Metadata.View(), sweepInterval
		if view == sweptBy {
			pause *= time.Duration(1 + r.leader.Applied().SweepSize()/sweptPerInterval)
		}
		if time.Since(swept) >= pause {
			r.sweep(ctx, view)
			swept, sweptBy = time.Now(), view
		}
		// These follow a change of topics, or were left by an earlier leader. The next round tries again.
		due := r.leader.Applied().AssignmentsDue()
		_ = forward.FanOut(len(due), func(i int) error { return r.assign(ctx, due[i]) })
		wait.For(ctx, r.leader.Done(), tickInterval)
	}
}

// sweep's failures need no handling: the next sweep finds the same work.
func (r *runtime) sweep(ctx context.Context, view *metadata.View) {
	r.sweepSubscriptions(ctx, view)
	machine, update := r.leader.Applied(), new(statepb.UpdateTopics)
	for _, known := range machine.Topics() {
		id := known.GetTopicId()
		if view.Deleted(id) {
			update.Deleted, update.DeletedMs = append(update.Deleted, id), view.TimeMs()
		} else if topic := view.TopicByID(id); topic != nil && known.GetPartitions() > 0 && int(known.GetPartitions()) < len(topic.GetPartitions()) {
			update.Grown = append(update.Grown, &statepb.TopicSize{TopicId: id, Partitions: int32(len(topic.GetPartitions()))})
		}
	}
	if len(update.Deleted)+len(update.Grown) > 0 {
		_, _ = r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_UpdateTopics{UpdateTopics: update}})
	}
	r.expire(ctx)
}

func (r *runtime) commit(ctx context.Context, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	command.TimeMs = r.leader.Now().UnixMilli()
	if command.GetInit() != nil || command.GetEnd() != nil {
		var random [8]byte
		_, _ = rand.Read(random[:]) // never fails
		command.SpareProducerId = int64(binary.BigEndian.Uint64(random[:]) >> 1)
	}
	rebalanced := cmp.Or(command.GetJoin().GetGroup(), command.GetLeave().GetGroup())
	command.DeferAssignment = (rebalanced != "" || command.GetUpdateTopics() != nil) && r.Metadata.View().FeatureLevel() >= metadata.LevelPlans
	remembered := command.GetRequestId() != 0 || command.GetInit() != nil || command.GetJoin() != nil
	command.KeepRecent = remembered && r.Metadata.View().FeatureLevel() >= metadata.LevelRecentRequests
	count := r.countCommand(command)
	if err := r.leader.Applied().CheckRoomFor(command); err != nil {
		count(err)
		return nil, err
	}
	result, err := replication.Commit[*statepb.CoordinatorResult](ctx, r.leader, command, nil)
	count(err)
	if err == nil && rebalanced != "" {
		err = r.assign(ctx, rebalanced)
	}
	return result, err
}

// assign returns once a group's targets allow for every change before the call. Callers share an Assign, so
// one waits for two at most: that which was on its way, and the next. They end with the term at the latest.
func (r *runtime) assign(ctx context.Context, group string) error {
	machine := r.leader.Applied()
	wanted, _ := machine.Epochs(group)
	for {
		if current, assigned := machine.Epochs(group); assigned >= min(wanted, current) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case shared := <-r.assigning.DoChan(group, func() (any, error) {
			plan := machine.PlanAssign(group)
			if plan == nil {
				return nil, nil
			}
			return r.commit(context.WithoutCancel(ctx), &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Assign{Assign: plan}})
		}):
			if shared.Err != nil && !errors.Is(shared.Err, coordstate.ErrStaleAssignment) {
				return shared.Err
			}
		}
	}
}

// countCommand returns the function that counts the outcome of a coordinator's command, which has yet to be proposed.
func (r *runtime) countCommand(command *statepb.CoordinatorCommand) func(error) {
	counts, commit, began := r.leader.Counters(), command.GetCommit(), time.Now()
	var rewound []string
	for _, o := range commit.GetOffsets() {
		// Kafka has no other seek than a commit that moves back.
		if commit.GetRewind() || (commit.GetCaller() != nil && o.GetOffset() >= 0 &&
			o.GetOffset() < r.leader.Applied().Committed(commit.GetGroup(), o.GetTopicId(), o.GetPartition())) {
			rewound = append(rewound, o.GetTopicId())
		}
	}
	return func(err error) {
		switch {
		case commit != nil && err == nil:
			counts.Commit.Since(began)
			for _, id := range rewound {
				counts.Topics.Of(id).Rewinds.Add(1)
			}
			if commit.GetSkip() && !commit.GetRewind() {
				for _, o := range commit.GetOffsets() {
					counts.Topics.Of(o.GetTopicId()).Skips.Add(1)
				}
			}
		case commit != nil:
			_ = counts.CommitErrors.Count(err)
		case command.GetInit() != nil || command.GetAdd() != nil || command.GetEnd() != nil:
			_ = counts.TransactionErrors.Count(err)
		case err == nil:
			for _, o := range command.GetSeek().GetOffsets() {
				counts.Topics.Of(o.GetTopicId()).Seeks.Add(1)
			}
		}
	}
}

func (r *runtime) query(ctx context.Context, query *statepb.CoordinatorQuery) (result *statepb.CoordinatorResult, err error) {
	err = r.leader.Read(ctx, func(state *coordstate.Machine) error {
		result = state.Query(query)
		result.TimeMs = r.leader.Now().UnixMilli()
		return nil
	})
	return result, err
}

// serveQuery answers a query on the coordinator's leader. It leaves out a transaction that has all
// its markers: the producer may have been told so, though the entry that completes it is still on its way.
func (r *runtime) serveQuery(ctx context.Context, query *statepb.CoordinatorQuery) (*statepb.CoordinatorResult, error) {
	if group := query.GetGroup(); group != "" {
		if err := r.resume(ctx, group, query.GetTopics()); err != nil {
			return nil, err
		}
	}
	if !query.GetListTransactions() {
		return r.query(ctx, query)
	}
	marked := r.marked()
	result, err := r.query(ctx, query)
	if err == nil {
		result.Transactions = slices.DeleteFunc(result.Transactions, func(t *statepb.TransactionState) bool {
			return len(t.GetParticipants()) == 0 && marked[t.GetLast().GetSerial()]
		})
	}
	return result, err
}

// serveCommand commits a command. One that stores offsets subscribes its group to their topics.
func (r *runtime) serveCommand(ctx context.Context, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	if commit := cmp.Or(command.GetCommit(), command.GetSeek()); commit != nil {
		var ids []string
		for _, o := range commit.GetOffsets() {
			ids = append(ids, o.GetTopicId())
		}
		if err := r.subscribe(ctx, commit.GetGroup(), r.Metadata.View().TopicNames(ids)); err != nil {
			return nil, err
		}
	}
	return r.commit(ctx, command)
}
