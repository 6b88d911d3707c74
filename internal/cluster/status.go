package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// statusTimeout bounds each question that a status puts to another broker. By then one that is down is known to be.
const statusTimeout = 2 * time.Second

// Status reports on the cluster's health.
type Status struct {
	*env
	// Conflicts, if set, lists the copies that this node has kept of logs that their groups contradicted.
	Conflicts func() ([]string, error)
}

// ClusterStatus reports the cluster as this node sees it, with what each broker says of its own replicas.
func (s *Status) ClusterStatus(ctx context.Context, _ *api.ClusterStatusRequest) (*api.ClusterStatusResponse, error) {
	var problems, warnings findings
	if err := s.confirmView(ctx); err != nil {
		problems.add(doubtfulView, "%v", err)
	}
	view := s.Metadata.View()
	if view.Index() == 0 {
		return nil, metadata.NotReceived(s.Self.Node)
	}
	s.checkReplicas(ctx, &problems, &warnings, view)

	brokers := s.Metadata.describeBrokers(view)
	var full []int32
	for _, broker := range brokers {
		id := broker.GetId()
		if !broker.GetAlive() {
			problems.add(brokerDown, "broker %d", id)
		} else if broker.GetDraining() {
			problems.add(brokerDraining, "broker %d", id)
		}
		if s.Host.DiskFull(metadata.Member(view.Broker(id))) {
			full = append(full, id)
			problems.add(diskFull, "broker %d", id)
		}
	}
	for _, group := range raftGroups(view) {
		info, _ := s.Host.LeaderOf(group.id)
		group.check(&problems, info, full)
	}

	if len(brokers) < metadata.DefaultReplicas {
		warnings.add(fewBrokers, "%d", metadata.DefaultReplicas)
	}
	for _, broker := range view.Brokers() {
		if level := broker.GetFeatureLevel(); level < metadata.FeatureLevel {
			warnings.add(levelHeldBack, "broker %d (level %d of %d)", broker.GetId(), level, metadata.FeatureLevel)
		}
	}
	for _, topic := range view.Topics() {
		if replicas, _ := metadata.FactorRange(topic.Topic); replicas < metadata.DefaultReplicas {
			warnings.add(fewReplicas, "%q (replication factor %d)", topic.GetName(), replicas)
		}
	}
	info, _ := s.Host.LeaderOf(metadata.GroupID)
	lines := problems.lines()
	return &api.ClusterStatusResponse{
		ClusterId: s.Metadata.ClusterID, Healthy: len(lines) == 0, Brokers: brokers,
		Problems: lines, Warnings: warnings.lines(), MetadataLeader: info.Leader.Node,
	}, nil
}

// CutOff returns why this node cannot be following the metadata, or nil. It sends no message.
func (s *Status) CutOff() error { return s.Metadata.cutOff() }

func (s *Metadata) cutOff() error {
	voters, reached := s.View().OwnPlacement().Voters, 0
	for _, voter := range voters {
		if s.Host.Alive(voter) {
			reached++
		}
	}
	if reached <= len(voters)/2 {
		return fmt.Errorf("the broker reaches %d of the %d that vote on the metadata, which is no majority", reached, len(voters))
	}
	return nil
}

// confirmView brings the view up to date, or says why it may not be. An election is no reason: it is reported by itself.
func (s *Status) confirmView(ctx context.Context) error {
	if info, _ := s.Host.LeaderOf(metadata.GroupID); len(info.InSync) == 0 {
		return s.CutOff()
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if _, err := s.Metadata.Sync(ctx); err != nil {
		return fmt.Errorf("broker %d could not confirm that it has the latest metadata", s.Self.Node)
	}
	return nil
}

// raftGroup is a partition, a coordinator or the metadata.
type raftGroup struct {
	id, name string
	replicas []int32
	epoch    uint64
	// offline is the finding while it has no leader.
	offline cause
	// founders is nil for the metadata.
	founders []*statepb.Member
}

var errStranded = errors.New("its only copy was made in another data directory of this broker: start the broker on that one, or delete the topic")

// strandedOn reports whether the group began with one replica, on another disk of this node, and is on no other node.
func (g raftGroup) strandedOn(self statemachine.Member) bool {
	return len(g.founders) == 1 && g.founders[0].GetNode() == self.Node && g.founders[0].GetDisk() != self.Disk && slices.Equal(g.replicas, []int32{self.Node})
}

// raftGroups lists the users' partitions first, so that they are the ones that a finding names.
func raftGroups(view *metadata.View) (groups []raftGroup) {
	topics := slices.DeleteFunc(view.Placed(), func(topic *metadata.Topic) bool { return topic.GetId() == metadata.CoordinatorsID })
	for _, topic := range append(topics, view.Coordinators()) {
		offline := partitionOffline
		if topic.GetId() == metadata.CoordinatorsID {
			offline = coordinatorOffline
		}
		for i, p := range topic.GetPartitions() {
			groups = append(groups, raftGroup{topic.GroupID(int32(i)), partitionName(topic, i), p.GetReplicas(), p.GetEpoch(), offline, p.GetFounders()})
		}
	}
	own := raftGroup{id: metadata.GroupID, name: "the metadata", epoch: 1, offline: metadataOffline}
	for _, broker := range view.Brokers() {
		own.replicas = append(own.replicas, broker.GetId())
	}
	return append(groups, own)
}

func (g raftGroup) check(problems *findings, info replication.LeaderInfo, full []int32) {
	if len(info.InSync) == 0 {
		problems.add(g.offline, "%s", g.name)
		return
	}
	var behind, short, writable int
	for _, node := range g.replicas {
		inSync := slices.Contains(info.InSync, node)
		if !inSync {
			behind++
			problems.add(replicaBehind, "%s on broker %d", g.name, node)
		}
		if slices.Contains(full, node) {
			short++
		} else if inSync {
			writable++
		}
	}
	// As in Leader.Room. Coordinators and the metadata go on writing, into the reserve.
	if g.offline == partitionOffline && short > 0 && writable <= len(g.replicas)/2 {
		problems.add(writesRefused, "%s", g.name)
	}
	if behind == 0 && info.SettledEpoch < g.epoch {
		problems.add(replicasChanging, "%s", g.name)
	}
}

// checkReplicas asks every live broker which of its replicas are stopped or damaged. Their leaders cannot tell.
func (s *Status) checkReplicas(ctx context.Context, problems, warnings *findings, view *metadata.View) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	brokers := view.Brokers()
	reports, silent := make([]*peerpb.Troubles, len(brokers)), make([]bool, len(brokers))
	forward.Each(brokers, func(i int, broker *statepb.Broker) {
		if to := metadata.Member(broker); to == s.Self {
			reports[i] = s.Troubles(ctx)
		} else if s.Host.Alive(to) {
			// A broker of 0.1.0 replies, with an error. Its stopped replicas show as out of sync.
			reply, err := s.Metadata.Network.Call(ctx, to.Node, peer.Forward, &peerpb.Call{Disk: to.Disk, Body: &peerpb.Call_ListTroubles{ListTroubles: true}})
			reports[i], silent[i] = reply.GetTroubles(), err != nil && s.Host.Alive(to)
		}
	})
	for i, broker := range brokers {
		if silent[i] {
			problems.add(brokerSilent, "broker %d", broker.GetId())
		}
		checkStore(problems, warnings, broker.GetId(), reports[i].GetStore())
		for _, path := range reports[i].GetConflicts() {
			problems.add(conflictKept, "%s on broker %d", path, broker.GetId())
		}
		for _, trouble := range reports[i].GetTroubles() {
			c := replicaStopped
			if trouble.GetRunning() {
				c = replicaDamaged
			}
			problems.add(c, "%s on broker %d: %s", trouble.GetName(), broker.GetId(), trouble.GetReason())
		}
	}
}

// checkStore only warns of a store that nothing needs yet, so that a cluster stays healthy while its brokers are given one in turn.
func checkStore(problems, warnings *findings, broker int32, report *peerpb.StoreReport) {
	for _, damage := range report.GetDamage() {
		problems.add(objectDamaged, "%s", damage)
	}
	if report.GetContested() != "" && problems[storeContested].count == 0 {
		problems.add(storeContested, "%s", report.GetContested())
	}
	switch {
	case report.GetFailure() != "" && report.GetNeeded():
		problems.add(storeFailing, "broker %d (%d bytes wait): %s", broker, report.GetBacklogBytes(), report.GetFailure())
	case report.GetFailure() != "":
		warnings.add(storeUnready, "broker %d: %s", broker, report.GetFailure())
	case report.GetBehind():
		warnings.add(storeBehind, "broker %d (%d bytes wait, for %v so far)", broker, report.GetBacklogBytes(), (time.Duration(report.GetBehindMs()) * time.Millisecond).Round(time.Second))
	}
}

// Troubles lists this node's replicas that are stopped, or have damage that they could not repair, its conflicts, and what it knows of the object store.
func (s *Status) Troubles(ctx context.Context) *peerpb.Troubles {
	report := &peerpb.Troubles{Store: s.partitions.Tiers.Report(ctx)}
	if s.Conflicts != nil {
		paths, _ := s.Conflicts() // A disk that cannot be read stops the replicas, which are reported.
		for _, path := range paths {
			report.Conflicts = append(report.Conflicts, strings.ToValidUTF8(path, "?"))
		}
	}
	for _, group := range raftGroups(s.Metadata.View()) {
		g := s.Host.Group(group.id)
		if g == nil {
			continue
		}
		err, running := g.Err(), false
		if err == nil {
			err, running = g.Damage(), true
		}
		if _, led := s.Host.LeaderOf(group.id); err == nil && !led && group.strandedOn(s.Self) {
			err, running = errStranded, false
		}
		if err != nil {
			// A path in the reason need not be UTF-8, which the field must be.
			reason := strings.ToValidUTF8(err.Error(), "?")
			report.Troubles = append(report.Troubles, &peerpb.Trouble{Name: group.name, Reason: reason, Running: running})
		}
	}
	return report
}

// Counts is the state of the cluster as a node has it in memory. Counting sends no message.
type Counts struct {
	Brokers, BrokersAlive          int
	Topics, Coordinators, Metadata RaftGroupCounts
	// Current is whether the metadata's leader reports this node as in sync. Otherwise the rest may be out of date.
	Current bool
}

// RaftGroupCounts counts Raft groups of one kind.
type RaftGroupCounts struct {
	// Of the whole cluster.
	Total, Leaderless int
	// Of this node. Behind counts the replicas, on any node, of the groups that it leads.
	Replicas, Stopped, Led, Behind int
}

// Counts looks at every group.
func (s *Status) Counts() (counts Counts) {
	view := s.Metadata.View()
	var ids []int32
	for _, broker := range view.Brokers() {
		ids = append(ids, broker.GetId())
	}
	counts.Brokers, counts.BrokersAlive = len(ids), len(ids)-len(s.Metadata.down(view))
	info, _ := s.Host.LeaderOf(metadata.GroupID)
	counts.Current = slices.Contains(info.InSync, s.Self.Node)
	s.countGroup(&counts.Metadata, metadata.GroupID, ids)
	for _, topic := range view.Topics() {
		for i, placement := range topic.GetPartitions() {
			s.countGroup(&counts.Topics, topic.GroupID(int32(i)), placement.GetReplicas())
		}
	}
	coordinators := view.Coordinators()
	for i, placement := range coordinators.GetPartitions() {
		s.countGroup(&counts.Coordinators, coordinators.GroupID(int32(i)), placement.GetReplicas())

	}
	return counts
}

func (s *Status) countGroup(counts *RaftGroupCounts, id string, replicas []int32) {
	counts.Total++
	if g := s.Host.Group(id); g != nil {
		counts.Replicas++
		if g.Err() != nil {
			counts.Stopped++
		}
	}
	switch info, _ := s.Host.LeaderOf(id); {
	case len(info.InSync) == 0:
		counts.Leaderless++
	case info.Leader == s.Self:
		counts.Led++
		for _, node := range replicas {
			if !slices.Contains(info.InSync, node) {
				counts.Behind++
			}
		}
	}
}
