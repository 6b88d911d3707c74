package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
)

// markerWait is how long a producer's answer waits for the markers. The outcome does not depend on them.
const markerWait = 3 * time.Second

func addParticipantsHere(ctx context.Context, leader *replication.Leader, add *statepb.AddParticipants) (*statepb.CoordinatorResult, error) {
	if coordinatorOf(leader).Includes(add) {
		return &statepb.CoordinatorResult{}, nil
	}
	return commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Add{Add: add}})
}

func (s *Service) initHere(ctx context.Context, leader *replication.Leader, init *statepb.InitTransactions) (*statepb.TransactionState, error) {
	return s.decide(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Init{Init: init}})
}

func (s *Service) endHere(ctx context.Context, leader *replication.Leader, end *statepb.EndTransaction) (*statepb.TransactionState, error) {
	if end.GetCommit() {
		// The commit is proposed even if its caller has gone, so that must not cut this short.
		end.AtLeastMs, _ = s.latestClock(context.WithoutCancel(ctx), end.GetTransaction().GetProducerId(), coordinatorOf(leader).Participants(end.GetTransaction()))
	}
	return s.decide(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{End: end}})
}

// decide commits a command that may end a transaction, and waits a while for its markers.
func (s *Service) decide(ctx context.Context, leader *replication.Leader, command *statepb.CoordinatorCommand) (*statepb.TransactionState, error) {
	began := time.Now()
	result, err := commitCoordinator(ctx, leader, command)
	if err != nil {
		return nil, err
	}
	if command.GetEnd() != nil {
		defer leader.Counters().EndTransaction.Since(began)
	}
	state := result.GetTransactions()[0]
	if decision := state.GetLast(); len(decision.GetUnmarked()) > 0 {
		wait.For(ctx, s.finish(s.reignOf(leader), decision), withinHalf(ctx, markerWait))
	}
	return state, nil
}

// withinHalf shortens a wait that a request can do without, so that the request keeps half of the time that it has left.
func withinHalf(ctx context.Context, wait time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(wait, time.Until(deadline)/2)
	}
	return wait
}

// tendTransactions aborts what is overdue, and finishes what an earlier leader or attempt left undone.
func (s *Service) tendTransactions(ctx context.Context, r *reign) {
	busy := coordinatorOf(r.leader).Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}})
	outstayed := r.outstayed(busy.GetTransactions(), time.Now())
	for i, state := range busy.GetTransactions() {
		if outstayed[i] || coordstate.Overdue(state, r.leader.Now().UnixMilli()) {
			result, err := commitCoordinator(ctx, r.leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{
				End: &statepb.EndTransaction{Transaction: state.GetCurrent(), AbortReason: coordstate.TimeoutReason(state), AfterSerial: new(state.GetLast().GetSerial())},
			}})
			if err != nil {
				continue
			}
			r.leader.Counters().TimedOutTransactions.Add(1)
			s.Logger.Info("aborted a transaction that ran past its timeout", "transactional_id", state.GetCurrent().GetId())
			state = result.GetTransactions()[0]
		}
		if len(state.GetLast().GetUnmarked()) > 0 {
			s.finish(r, state.GetLast())
		}
	}
}

// transactionKey names one transaction. Those of a Kafka producer differ only in the decision that they follow.
type transactionKey struct {
	producerID  int64
	epoch       int32
	afterSerial uint64
}

// outstayed reports which transactions this leader has itself seen open for longer
// than their timeouts. A wall clock that is behind the log's time finds none overdue.
func (r *reign) outstayed(busy []*statepb.TransactionState, now time.Time) []bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	outstayed, open := make([]bool, len(busy)), map[transactionKey]time.Time{}
	for i, state := range busy {
		if len(state.GetParticipants()) == 0 {
			continue
		}
		key := transactionKey{state.GetCurrent().GetProducerId(), state.GetCurrent().GetEpoch(), state.GetLast().GetSerial()}
		open[key] = cmp.Or(r.openSince[key], now)
		outstayed[i] = now.Sub(open[key]).Milliseconds() > state.GetTimeoutMs()
	}
	r.openSince = open
	return outstayed
}

// finish starts writing a decision's markers, unless that is under way. The
// channel is closed once the next transaction can open, or the term is over.
func (s *Service) finish(r *reign, decision *statepb.Decision) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if done := r.marking[decision.GetSerial()]; done != nil {
		return done
	}
	done := make(chan struct{})
	r.marking[decision.GetSerial()] = done
	s.spawn(func(ctx context.Context) {
		defer close(done)
		if !s.writeMarkers(ctx, r.leader, decision) {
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

// queryHere answers a query on the coordinator's leader. It leaves out a transaction that has all
// its markers: the producer may have been told so, though the entry that completes it is still on its way.
func (s *Service) queryHere(ctx context.Context, leader *replication.Leader, query *statepb.CoordinatorQuery) (*statepb.CoordinatorResult, error) {
	if group := query.GetGroup(); group != "" {
		if err := s.resume(ctx, leader, group, query.GetTopics()); err != nil {
			return nil, err
		}
	}
	if !query.GetListTransactions() {
		return queryCoordinator(ctx, leader, query)
	}
	marked := s.reignOf(leader).marked()
	result, err := queryCoordinator(ctx, leader, query)
	if err == nil {
		result.Transactions = slices.DeleteFunc(result.Transactions, func(t *statepb.TransactionState) bool {
			return len(t.GetParticipants()) == 0 && marked[t.GetLast().GetSerial()]
		})
	}
	return result, err
}

func (r *reign) marked() map[uint64]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	serials := map[uint64]bool{}
	for serial, done := range r.marking {
		select {
		case <-done:
			serials[serial] = true
		default:
		}
	}
	return serials
}

// writeMarkers tries until every participant has its marker, and reports false if the term ends first.
func (s *Service) writeMarkers(ctx context.Context, leader *replication.Leader, decision *statepb.Decision) bool {
	participants := decision.GetUnmarked()
	marked := make([]bool, len(participants))
	for !termOver(leader) && ctx.Err() == nil {
		_ = inParallel(len(participants), func(i int) error { // one failure must not hold up the others
			marked[i] = marked[i] || s.writeMarker(ctx, participants[i], decision) == nil
			return nil
		})
		if !slices.Contains(marked, false) {
			return true
		}
		wait.For(ctx, leader.Done(), tendInterval)
	}
	return false
}

func (s *Service) writeMarker(ctx context.Context, to *statepb.PartitionRef, decision *statepb.Decision) (err error) {
	if s.Metadata.View().Deleted(to.GetTopicId()) {
		return nil
	}
	group, ref := metadata.PartitionGroup(to.GetTopicId(), to.GetPartition()), decision.GetTransaction()
	if to.GetTopicId() == metadata.CoordinatorsID {
		_, err = s.changeCoordinator(ctx, group, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Mark{Mark: &statepb.MarkOffsets{
			ProducerId: ref.GetProducerId(), NextEpoch: coordstate.NextEpoch(decision), Commit: decision.GetCommitted(), Serial: decision.GetSerial(),
			CommitTimeMs: decision.GetCommitTimeMs(),
		}}})
		return err
	}
	_, err = s.mark(ctx, group, &statepb.Marker{
		ProducerId: ref.GetProducerId(), NextEpoch: coordstate.NextEpoch(decision), Commit: decision.GetCommitted(), Serial: decision.GetSerial(),
		CommitTimeMs: decision.GetCommitTimeMs(),
	})
	return err
}

func (s *Service) markHere(ctx context.Context, leader *replication.Leader, marker *statepb.Marker) (*statepb.PartitionResult, error) {
	if marker.GetCommit() {
		marker.WatermarkMs = watermark.Optional(partitionOf(leader).CommitWatermark(marker.GetProducerId()))
		if writtenMs := partitionOf(leader).LastWriteMs(marker.GetProducerId()); writtenMs > marker.GetCommitTimeMs() {
			marker.OverrunMs = writtenMs
		}
	}
	nowMs := max(leader.Now().UnixMilli(), marker.GetCommitTimeMs())
	return replication.Commit[*statepb.PartitionResult](ctx, leader,
		&statepb.PartitionCommand{TimeMs: nowMs, KeepRecentProducers: s.keepsRecentProducers(), Kind: &statepb.PartitionCommand_Marker{Marker: marker}},
		batch.Marker(marker.GetProducerId(), int16(marker.GetNextEpoch()), marker.GetCommit(), nowMs))
}
