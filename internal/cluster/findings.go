package cluster

import (
	"fmt"
	"strings"
)

// A cause is a kind of finding. Lower ones are worse, and are reported first.
type cause int

const (
	doubtfulView cause = iota
	metadataOffline
	partitionOffline
	coordinatorOffline
	writesRefused
	conflictKept
	objectDamaged
	replicaDamaged
	replicaStopped
	brokerDown
	diskFull
	storeFailing
	storeContested
	brokerSilent
	replicaBehind
	brokerDraining
	replicasChanging
	storeUnready
	storeBehind
	fewBrokers
	fewReplicas
	levelHeldBack
	causeCount
)

// wording has, for each cause, the format for one subject, and what follows the count of several.
var wording = [causeCount]struct{ one, several string }{
	doubtfulView:       {one: "%s, so this report may be wrong or out of date: ask another broker"},
	metadataOffline:    {one: "%s has no leader that is ready, so topics and users cannot be changed"},
	partitionOffline:   {"%s has no leader that is ready", "partitions have no leader that is ready"},
	coordinatorOffline: {"%s has no leader that is ready, so its groups and transactions wait", "coordinators have no leader that is ready, so their groups and transactions wait"},
	writesRefused:      {"%s refuses writes for lack of disk space", "partitions refuse writes for lack of disk space"},
	conflictKept: {
		"a replica held entries that may have been acknowledged and that its group went on without; save what you need from its copy, then remove that: %s",
		"replicas held entries that may have been acknowledged and that their groups went on without; save what you need from their copies, then remove those",
	},
	objectDamaged:    {"the object store has lost records: %s", "ranges of records have been lost by the object store"},
	storeFailing:     {"the object store cannot be used, so the disks take the backlog: %s", "brokers cannot use the object store, so the disks take the backlog"},
	storeContested:   {one: "%s"},
	storeUnready:     {"the object store is not ready for tiered topics: %s", "brokers cannot use the object store yet"},
	storeBehind:      {"%s is behind with its uploads to the object store", "brokers are behind with their uploads to the object store"},
	replicaDamaged:   {"a replica has damage that it could not repair: %s", "replicas have damage that they could not repair"},
	replicaStopped:   {"a replica has stopped: %s", "replicas have stopped"},
	brokerDown:       {"%s is down", "brokers are down"},
	diskFull:         {"the disk of %s is full", "brokers have a full disk"},
	brokerSilent:     {"%s did not report on its replicas in time", "brokers did not report on their replicas in time"},
	replicaBehind:    {"%s is not in sync", "replicas are not in sync"},
	brokerDraining:   {"%s is being decommissioned", "brokers are being decommissioned"},
	replicasChanging: {"%s is changing its replicas", "partitions are changing their replicas"},
	fewBrokers:       {one: "with fewer than %s brokers, the cluster tolerates no broker failure"},
	fewReplicas:      {"topic %s tolerates no broker failure", "topics tolerate no broker failure"},
	levelHeldBack: {
		"%s holds back the cluster's feature level: start it with the newest version, or decommission it",
		"brokers hold back the cluster's feature level, so start them with the newest version or decommission them",
	},
}

// A line names subjects until it has maxNamed of them, or maxNamedBytes.
const (
	maxNamed      = 10
	maxNamedBytes = 600
)

// findings makes one line for each cause, however many subjects it has, so that no cause can crowd out another.
type findings [causeCount]struct {
	count, bytes int
	named        []string
}

func (f *findings) add(c cause, format string, args ...any) {
	found := &f[c]
	found.count++
	if len(found.named) < maxNamed && found.bytes < maxNamedBytes {
		subject := fmt.Sprintf(format, args...)
		found.named, found.bytes = append(found.named, subject), found.bytes+len(subject)
	}
}

func (f *findings) lines() (lines []string) {
	for c, found := range f {
		switch {
		case found.count == 1:
			lines = append(lines, fmt.Sprintf(wording[c].one, found.named[0]))
		case found.count > 1:
			line := fmt.Sprintf("%d %s: %s", found.count, wording[c].several, strings.Join(found.named, ", "))
			if rest := found.count - len(found.named); rest > 0 {
				line += fmt.Sprintf(", and %d more", rest)
			}
			lines = append(lines, line)
		}
	}
	return lines
}
