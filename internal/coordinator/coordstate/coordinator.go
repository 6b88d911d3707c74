// Package coordstate is the state machine of a coordinator group. It holds the
// consumer groups and the transactional ids whose names hash to it. Time comes
// from the commands, and who is alive is for the leader to say.
package coordstate

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Of returns which of count coordinators holds a name.
func Of(name string, count int) int32 {
	sum := fnv.New32a()
	_, _ = sum.Write([]byte(name))
	return int32(sum.Sum32() % uint32(count))
}

// Machine is a statemachine.Machine.
type Machine struct {
	mu           sync.RWMutex
	timeMs       int64
	groups       groups
	transactions transactions
	recent       recent
	// protectedIndex is the oldest metadata on whose word offsets may still be dropped.
	protectedIndex uint64
	commitFloorMs  int64
	backup         *statepb.BackupState
	history        offsetHistory
	// sweptBy is the view by which PlanSweep found nothing to do, until an entry may change that. It is not replicated.
	sweptBy atomic.Pointer[metadata.View]
}

var errProtectionChanged = errcode.New(errcode.Unavailable, "a topic's protect.groups has just changed")

// step is the entry being applied.
type step struct {
	index   uint64
	timeMs  int64
	spareID int64
	// commitMs is the commit time of a transaction that the entry decides.
	commitMs int64
	// deferAssignment leaves the choice of targets to an Assign.
	deferAssignment bool
	// keepRecent is unset in an entry from before metadata.LevelRecentRequests, when a crowd displaced anything.
	keepRecent bool
}

// forgetBeforeMs returns the time before which a request or an idle transactional id may give way to a crowd.
func (at step) forgetBeforeMs() int64 {
	if !at.keepRecent {
		return math.MaxInt64
	}
	return at.timeMs - retryWindowMs
}

// NewMachine returns a coordinator that holds nothing.
func NewMachine() *Machine {
	m := new(Machine)
	m.load(&statepb.CoordinatorState{})
	return m
}

// Apply implements statemachine.Machine. The result is a *statepb.CoordinatorResult.
func (m *Machine) Apply(entry segment.Entry) (proto.Message, error) {
	var command statepb.CoordinatorCommand
	if err := proto.Unmarshal(entry.Head, &command); err != nil || command.GetKind() == nil {
		return nil, fmt.Errorf("a coordinator command is %w", statemachine.ErrUnreadable)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timeMs = max(m.timeMs, command.GetTimeMs(), 1)
	m.commitFloorMs = max(m.commitFloorMs, command.GetEnd().GetAtLeastMs(), command.GetMark().GetCommitTimeMs(), command.GetUpdateTopics().GetDeletedMs())
	at := step{entry.Index, m.timeMs, command.GetSpareProducerId(), m.clock(), command.GetDeferAssignment(), command.GetKeepRecent()}
	m.history.begin(entry.Index, cmp.Or(command.GetMark().GetCommitTimeMs(), m.clock()))
	if !m.groups.onlyMovesOffsets(command.GetCommit()) {
		m.sweptBy.Store(nil)
	}
	result := new(statepb.CoordinatorResult)
	var err error
	// Which groups are protected is in another log. The leader looks there before it proposes to drop offsets.
	outdated := command.GetMetadataIndex() < m.protectedIndex
	switch kind := command.GetKind().(type) {
	case *statepb.CoordinatorCommand_Commit:
		err = m.recent.once(at, "rewind", kind.Commit.GetGroup(), command.GetRequestId(), func() error { return m.groups.commit(at, kind.Commit) })
	case *statepb.CoordinatorCommand_Seek:
		err = m.recent.once(at, "seek", kind.Seek.GetGroup(), command.GetRequestId(), func() (err error) {
			result.Group, err = m.groups.seek(at, kind.Seek)
			return err
		})
	case *statepb.CoordinatorCommand_DeleteGroup:
		err = m.recent.once(at, "delete", kind.DeleteGroup, command.GetRequestId(), func() error {
			if outdated {
				return errProtectionChanged
			}
			return m.groups.delete(kind.DeleteGroup)
		})
	case *statepb.CoordinatorCommand_ConfirmRewinds:
		m.groups.confirmRewinds(kind.ConfirmRewinds)
	case *statepb.CoordinatorCommand_Protect:
		m.protectedIndex = max(m.protectedIndex, command.GetMetadataIndex())
	case *statepb.CoordinatorCommand_Tick:
		result.TimeMs, result.SettledMs = m.tick(kind.Tick)
	case *statepb.CoordinatorCommand_ReportBackup:
		m.reportBackup(kind.ReportBackup)
	case *statepb.CoordinatorCommand_UpdateTopics:
		m.groups.updateTopics(at, kind.UpdateTopics)
	case *statepb.CoordinatorCommand_Subscribe:
		err = m.groups.subscribe(at, kind.Subscribe)
	case *statepb.CoordinatorCommand_Join:
		err = m.join(at, kind.Join)
	case *statepb.CoordinatorCommand_Leave:
		m.groups.leave(at, kind.Leave)
	case *statepb.CoordinatorCommand_Assign:
		err = m.groups.adopt(at, kind.Assign)
	case *statepb.CoordinatorCommand_Release:
		m.groups.release(at, kind.Release)
	case *statepb.CoordinatorCommand_RecordClassic:
		err = m.groups.recordClassic(at, kind.RecordClassic)
	case *statepb.CoordinatorCommand_RecordConsumers:
		err = m.groups.recordConsumers(at, kind.RecordConsumers)
	case *statepb.CoordinatorCommand_DeleteOffsets:
		err = errProtectionChanged
		if !outdated {
			err = m.groups.deleteOffsets(kind.DeleteOffsets)
		}
	case *statepb.CoordinatorCommand_Mark:
		m.groups.mark(at, kind.Mark)
	case *statepb.CoordinatorCommand_Init:
		result.Transactions, err = m.init(at, kind.Init)
	case *statepb.CoordinatorCommand_Add:
		err = m.transactions.add(at, kind.Add)
	case *statepb.CoordinatorCommand_End:
		result.Transactions, err = m.transactions.end(at, kind.End)
	case *statepb.CoordinatorCommand_Completed:
		m.transactions.complete(kind.Completed)
	case *statepb.CoordinatorCommand_Expire:
		if !outdated {
			m.groups.expire(kind.Expire.GetGroups(), at.timeMs)
		}
		m.expireOthers(at.timeMs, true)
	}
	return result, err
}
