package coordinator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// markerWait is how long a producer's answer waits for the markers. The outcome does not depend on them.
const markerWait = 3 * time.Second

func (r *runtime) addParticipants(ctx context.Context, add *statepb.AddParticipants) (*statepb.CoordinatorResult, error) {
	// A Kafka producer's transactions can share an epoch, and a deposed leader could take an earlier one for this.
	if r.leader.Applied().Includes(add) && (!add.GetKeepsEpoch() || r.stillIncludes(ctx, add)) {
		return &statepb.CoordinatorResult{}, nil
	}
	if add.GetKeepsEpoch() {
		r.awaitMarkers(ctx, add.GetTransaction().GetId()) // the command finds out whether that helped
	}
	return r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Add{Add: add}})
}

// stillIncludes looks behind the read barrier. If that fails, so does the command that the caller then proposes.
func (r *runtime) stillIncludes(ctx context.Context, add *statepb.AddParticipants) (included bool) {
	err := r.leader.Read(ctx, func(state *coordstate.Machine) error {
		included = state.Includes(add)
		return nil
	})
	return err == nil && included
}

func (r *runtime) initProducer(ctx context.Context, init *statepb.InitTransactions) (*statepb.TransactionState, error) {
	return r.decide(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Init{Init: init}})
}

func (r *runtime) endTransaction(ctx context.Context, end *statepb.EndTransaction) (*statepb.TransactionState, error) {
	if end.GetCommit() {
		// The commit is proposed even if its caller has gone, so that must not cut this short.
		end.AtLeastMs, _ = r.latestClock(context.WithoutCancel(ctx), end.GetTransaction().GetProducerId(), r.leader.Applied().Participants(end.GetTransaction()))
	}
	return r.decide(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{End: end}})
}

// decide commits a command that may end a transaction, and waits a while for its markers.
func (r *runtime) decide(ctx context.Context, command *statepb.CoordinatorCommand) (*statepb.TransactionState, error) {
	began := time.Now()
	result, err := r.commit(ctx, command)
	if err != nil {
		return nil, err
	}
	if command.GetEnd() != nil {
		defer r.leader.Counters().EndTransaction.Since(began)
	}
	state := result.GetTransactions()[0]
	if decision := state.GetLast(); len(decision.GetUnmarked()) > 0 {
		wait.For(ctx, r.finish(decision), forward.WithinHalf(ctx, markerWait))
	}
	return state, nil
}

// resolveTransactions aborts what is overdue, and finishes what an earlier leader or attempt left undone.
func (r *runtime) resolveTransactions(ctx context.Context) {
	busy := r.leader.Applied().Query(listTransactions())
	timedOut := r.openSince.timedOut(busy.GetTransactions(), time.Now())
	for i, state := range busy.GetTransactions() {
		if timedOut[i] || coordstate.Overdue(state, r.leader.Now().UnixMilli()) {
			result, err := r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{
				End: &statepb.EndTransaction{Transaction: state.GetCurrent(), AbortReason: coordstate.TimeoutReason(state), AfterSerial: new(state.GetLast().GetSerial())},
			}})
			if err != nil {
				continue
			}
			r.leader.Counters().TimedOutTransactions.Add(1)
			r.Logger.Info("aborted a transaction that ran past its timeout", "transactional_id", state.GetCurrent().GetId())
			state = result.GetTransactions()[0]
		}
		if len(state.GetLast().GetUnmarked()) > 0 {
			r.finish(state.GetLast())
		}
	}
}

// transactionKey names one transaction. Those of a Kafka producer differ only in the decision that they follow.
type transactionKey struct {
	producerID  int64
	epoch       int32
	afterSerial uint64
}

// openSince has when this leader first saw each open transaction, on the monotonic clock.
type openSince map[transactionKey]time.Time

// timedOut reports which transactions this leader has itself seen open for longer
// than their timeouts. A wall clock that is behind the log's time finds none overdue.
func (o *openSince) timedOut(busy []*statepb.TransactionState, now time.Time) []bool {
	timedOut, open := make([]bool, len(busy)), openSince{}
	for i, state := range busy {
		if len(state.GetParticipants()) == 0 {
			continue
		}
		key := transactionKey{state.GetCurrent().GetProducerId(), state.GetCurrent().GetEpoch(), state.GetLast().GetSerial()}
		open[key] = cmp.Or((*o)[key], now)
		timedOut[i] = now.Sub(open[key]).Milliseconds() > state.GetTimeoutMs()
	}
	*o = open
	return timedOut
}

// finish starts writing a decision's markers, unless that is under way. The
// channel is closed once the next transaction can open, or the term is over.
func (r *runtime) finish(decision *statepb.Decision) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if done := r.marking[decision.GetSerial()]; done != nil {
		return done
	}
	done := make(chan struct{})
	r.marking[decision.GetSerial()] = done
	r.Tasks.Go(func(ctx context.Context) {
		defer close(done)
		if !r.writeMarkers(ctx, decision) {
			return
		}
		// Nobody waits for this entry: the producer's next request follows it in the log.
		head, _ := proto.Marshal(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Completed{ // its id was marshalled before
			Completed: &statepb.Completed{Id: decision.GetTransaction().GetId(), Serial: decision.GetSerial()},
		}})
		r.leader.Propose(replication.Proposal{Head: head, Done: func(proto.Message, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.marking, decision.GetSerial())
		}})
	})
	return done
}

func (r *runtime) marked() map[uint64]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	serials := map[uint64]bool{}
	for serial, done := range r.marking {
		serials[serial] = wait.Closed(done)
	}
	return serials
}

// writeMarkers tries until every participant has its marker, and reports false if the term ends first.
func (r *runtime) writeMarkers(ctx context.Context, decision *statepb.Decision) bool {
	participants := decision.GetUnmarked()
	marked := make([]bool, len(participants))
	for !r.leader.Ended() && ctx.Err() == nil {
		forward.Each(participants, func(i int, to *statepb.PartitionRef) {
			marked[i] = marked[i] || r.writeMarker(ctx, to, decision) == nil
		})
		if !slices.Contains(marked, false) {
			return true
		}
		wait.For(ctx, r.leader.Done(), tickInterval)
	}
	return false
}

func (s *env) writeMarker(ctx context.Context, to *statepb.PartitionRef, decision *statepb.Decision) (err error) {
	if s.isDeleted(ctx, to.GetTopicId()) {
		return nil
	}
	id, ref := metadata.IDOf(to), decision.GetTransaction()
	if to.GetTopicId() == metadata.CoordinatorsID {
		_, err = s.changeCoordinator(ctx, id.RaftGroup(), &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Mark{Mark: &statepb.MarkOffsets{
			ProducerId: ref.GetProducerId(), NextEpoch: coordstate.NextEpoch(decision), Commit: decision.GetCommitted(), Serial: decision.GetSerial(),
			CommitTimeMs: decision.GetCommitTimeMs(),
		}}})
		return err
	}
	return s.Partitions.Writes.WriteMarker(ctx, id, &statepb.Marker{
		ProducerId: ref.GetProducerId(), NextEpoch: coordstate.NextEpoch(decision), Commit: decision.GetCommitted(), Serial: decision.GetSerial(),
		CommitTimeMs: decision.GetCommitTimeMs(),
	})
}

// isDeleted reports whether a participant's topic is known to be gone. A transaction can outlast the record of the deletion.
func (s *env) isDeleted(ctx context.Context, topicID string) bool {
	view := s.Metadata.View()
	if topicID == metadata.CoordinatorsID || view.TopicByID(topicID) != nil {
		return false
	}
	if view.Deleted(topicID) {
		return true
	}
	current, ok := s.Metadata.QuickSync(ctx)
	return ok && current.TopicByID(topicID) == nil
}

// clockWait is how long a commit waits for a participant that does not answer. The commit
// then goes ahead, and its time is still late enough unless that one's clock was further ahead.
const clockWait = time.Second

// latestClock returns the least commit time for a transaction that wrote or read these partitions.
func (s *env) latestClock(ctx context.Context, producerID int64, partitions []*statepb.PartitionRef) (latestMs int64, all bool) {
	ctx, cancel := context.WithTimeout(ctx, clockWait)
	defer cancel()
	var mu sync.Mutex
	all = true
	forward.Each(partitions, func(_ int, p *statepb.PartitionRef) {
		if s.Metadata.View().Deleted(p.GetTopicId()) {
			return
		}
		result, err := s.clock(ctx, metadata.IDOf(p).RaftGroup(), &statepb.ClockQuery{ProducerId: producerID})
		mu.Lock()
		defer mu.Unlock()
		latestMs, all = max(latestMs, result.GetTimeMs()), all && err == nil
	})
	if !all {
		<-ctx.Done()
	}
	return latestMs, all
}

// serveClock answers for either kind of participant, since both get the same request.
// It takes the read barrier, since a deposed leader would tell an early time.
func (s *env) serveClock(ctx context.Context, leader forward.Leader, query *statepb.ClockQuery) (*statepb.ClockResult, error) {
	if _, ok := leader.Machine().(*coordstate.Machine); !ok {
		timeMs, err := s.Partitions.Writes.LastAppendMs(ctx, leader)
		return &statepb.ClockResult{TimeMs: timeMs}, err
	}
	term := s.terms.Of(leader).leader
	var reads []*statepb.PartitionRef
	var clockMs int64
	if err := term.Read(ctx, func(state *coordstate.Machine) error {
		reads, clockMs = state.Reads(query.GetProducerId())
		return nil
	}); err != nil {
		return nil, err
	}
	readMs, all := s.latestClock(ctx, query.GetProducerId(), reads)
	if !all {
		return nil, ctx.Err()
	}
	return &statepb.ClockResult{TimeMs: max(clockMs, readMs)}, term.AfterRead(nil)
}
