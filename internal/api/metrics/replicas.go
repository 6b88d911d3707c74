package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/cluster"
)

var (
	brokers      = describe("cluster_brokers", "Members of the cluster.")
	brokersAlive = describe("cluster_brokers_alive", "Members that answer this broker, itself included.")
	current      = describe("cluster_view_current", "1 while the metadata's leader has this broker in sync. At 0 its figures for the cluster may be out of date.")
	partitions   = describe("cluster_partitions", "Replicated logs in the cluster.", "kind")
	leaderless   = describe("cluster_partitions_without_leader", "Those for which this broker knows no leader that is ready.", "kind")

	replicas        = describe("replicas", "Replicas on this broker.", "kind")
	replicasStopped = describe("replicas_stopped", "Replicas on this broker that have failed, or wait for entries that they lost.", "kind")
	leaderships     = describe("leaderships", "Partitions that this broker leads.", "kind")
	replicasBehind  = describe("replicas_behind", "Replicas that are not in sync, of the partitions that this broker leads.", "kind")

	elections       = describe("elections_total", "Campaigns that this broker began.", "cause")
	damageFound     = describe("damage_found_total", "Times that this broker met damage in its logs.", "part")
	repairs         = describe("repairs_total", "Attempts to rewrite damaged entries from a peer's copy.", "outcome")
	replicaFailures = describe("replica_failures_total", "Times that a replica stopped or could not be opened, as after a failed write.")

	openTransactions  = describe("transactions_open", "Transactions of this broker's coordinators that are open or still ending.")
	oldestTransaction = describe("transaction_oldest_age_seconds", "The age of the oldest of those, or 0.")
)

func collectReplicas(_ context.Context, s *Services, out chan<- prometheus.Metric) {
	all := s.Status.Counts()
	out <- gauge(brokers, all.Brokers)
	out <- gauge(brokersAlive, all.BrokersAlive)
	isCurrent := 0
	if all.Current {
		isCurrent = 1
	}
	out <- gauge(current, isCurrent)
	for kind, groups := range map[string]cluster.RaftGroupCounts{"topic": all.Topics, "coordinator": all.Coordinators, "metadata": all.Metadata} {
		out <- gauge(partitions, groups.Total, kind)
		out <- gauge(leaderless, groups.Leaderless, kind)
		out <- gauge(replicas, groups.Replicas, kind)
		out <- gauge(replicasStopped, groups.Stopped, kind)
		out <- gauge(leaderships, groups.Led, kind)
		out <- gauge(replicasBehind, groups.Behind, kind)
	}
	open, oldest := s.Transactions.CountOpen()
	out <- gauge(openTransactions, open)
	out <- gauge(oldestTransaction, oldest.Seconds())

	counts := s.Metadata.Host.Counters()
	out <- counter(elections, &counts.FirstElections, "new")
	out <- counter(elections, &counts.Handovers, "handover")
	out <- counter(elections, &counts.Failovers, "no_leader")
	out <- counter(damageFound, &counts.DamagedEntries, "entries")
	out <- counter(damageFound, &counts.DamagedTails, "tail")
	out <- counter(damageFound, &counts.DamagedCheckpoints, "checkpoint")
	out <- counter(damageFound, &counts.DamagedReplicas, "replica")
	out <- counter(repairs, &counts.Repairs, "repaired")
	out <- counter(repairs, &counts.FailedRepairs, "failed")
	out <- counter(replicaFailures, &counts.ReplicaFailures)
}
