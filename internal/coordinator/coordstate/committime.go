package coordstate

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A transaction's commit time is no earlier than anything that it read or wrote, and its
// markers are no earlier than that. So whatever the clocks say, all that bears a time up
// to T is a state that the cluster could have been in: a backup can be cut anywhere.

// clock is the least time that the next commit can get.
func (m *Machine) clock() int64 { return max(m.timeMs, m.commitFloorMs) }

// tick returns a time after which every later commit is, and the time up to which all earlier ones have their markers.
func (m *Machine) tick(t *statepb.Tick) (tickMs, settledMs int64) {
	tickMs = max(m.clock(), t.GetAtLeastMs())
	m.commitFloorMs, m.backup.TickedMs, settledMs = tickMs+1, m.timeMs, tickMs
	for _, state := range m.transactions.busy {
		if last := state.GetLast(); isEnding(state) && last.GetCommitted() {
			settledMs = min(settledMs, last.GetCommitTimeMs()-1)
		}
	}
	return tickMs, settledMs
}

func (m *Machine) reportBackup(r *api.ReportBackupRequest) {
	m.backup.RestorableMs, m.backup.FollowedMs = max(m.backup.GetRestorableMs(), r.GetRestorableMs()), 0
	if r.GetFollowing() {
		m.backup.FollowedMs = m.timeMs
	}
}

// Participants returns those of a transaction that is open.
func (m *Machine) Participants(ref *statepb.TransactionRef) []*statepb.PartitionRef {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if t := m.transactions.busy[ref.GetId()]; same(t.GetCurrent(), ref) {
		return slices.Clone(t.GetParticipants())
	}
	return nil
}

// Reads returns the partitions for which a producer has staged offsets, and the coordinator's clock.
func (m *Machine) Reads(producerID int64) (partitions []*statepb.PartitionRef, clockMs int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, g := range m.groups.staging[producerID] {
		for key := range g.staged[producerID].offsets {
			partitions = append(partitions, key.Ref())
		}
	}
	return partitions, m.clock()
}

// BackupProgress is what the cluster has been told of its backups.
type BackupProgress struct {
	// RestorableMs is 0 if there has been none.
	RestorableMs, NowMs int64
	// Running means that a continuous backup has reported within BackupTimeout.
	Running bool
}

// BackupTimeout is how long a continuous backup may be silent before it counts as gone.
const BackupTimeout = 15 * time.Second
