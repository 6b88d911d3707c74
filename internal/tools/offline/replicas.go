package offline

import (
	"maps"
	"math"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

func (r *recovery) recoverPartition(topic *metadata.Topic, number int32) error {
	kept := Kept{Topic: topic.GetName(), Partition: number, Replicas: len(topic.GetPartitions()[number].GetReplicas())}
	p, group := partition.New(partition.NewCache(0)), topic.GroupID(number)
	usable, err := r.withLog(group, p, func(log replication.Log) error {
		// An open transaction would block readers for ever, since its id is forgotten.
		var markers []segment.Entry
		open := p.OpenTransactions()
		for _, id := range slices.Sorted(maps.Keys(open)) {
			decision := r.commits[id]
			commit := decision != nil && open[id] == partition.Transaction{Epoch: decision.GetTransaction().GetEpoch(), AfterSerial: decision.GetAfterSerial()}
			if commit {
				kept.Committed++
			} else {
				kept.Aborted++
			}
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Marker{
				Marker: &statepb.Marker{ProducerId: id, NextEpoch: math.MaxInt16, Commit: commit, Serial: math.MaxUint64},
			}})
			if err != nil {
				return err
			}
			markers = append(markers, segment.Entry{Head: head, Body: batch.Marker(id, math.MaxInt16, commit, 0)})
		}
		kept.Start, kept.End = p.Offsets().LogStart, p.Offsets().HighWatermark+int64(len(markers))
		if p.HoldsIndex() > topic.GetHoldsIndex() {
			if err := r.progress.recordLoss(group, "the latest change to the topic's holds is lost: check them before retention runs"); err != nil {
				return err
			}
		}
		if p.HoldsIndex() > 0 {
			// They may be from metadata that is lost, and could then never be released. The leader sets them again.
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Holds{Holds: &statepb.Holds{}}})
			if err != nil {
				return err
			}
			markers = append(markers, segment.Entry{Head: head})
		}
		atBase := partition.New(partition.NewCache(0))
		if err := replication.RestoreBase(log, atBase); err != nil {
			return err
		}
		if from := p.HeldFrom(log.BasePosition().Index, atBase.Offsets().HighWatermark); from > kept.Start {
			head, err := proto.Marshal(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: from}}})
			if err != nil {
				return err
			}
			if err := r.progress.recordLoss(group, "the replica was still catching up, and lacks what came before START"); err != nil {
				return err
			}
			markers, kept.Start = append(markers, segment.Entry{Head: head}), from
		}
		return replication.ForceSoleVoter(log, r.self, markers)
	})
	if err != nil {
		return err
	}
	if kept.Loss, err = r.progress.loss(group); err != nil {
		return err
	}
	if !usable && kept.Loss == "" {
		kept.Loss = "this node had no replica"
	}
	// The replay began at the last checkpoint, and no peer is left to repair what is older.
	if report, _ := segment.Inspect(r.dir.FS(), filepath.Join(r.dir.Logs(), group)); len(report.Damaged) > 0 {
		kept.Loss = joinLosses(kept.Loss, "some records are damaged, and reading them fails")
	}
	r.Partitions, r.ends[topic.GetId()] = append(r.Partitions, kept), append(r.ends[topic.GetId()], kept.End)
	return nil
}

// endOf sets no limit in a topic that is gone. A partition that the metadata lacks starts empty if it is added again.
func (r *recovery) endOf(topicID string, number int32) int64 {
	ends, exists := r.ends[topicID]
	switch {
	case !exists:
		return math.MaxInt64
	case int(number) >= len(ends):
		return 0
	}
	return ends[number]
}

func (r *recovery) recoverCoordinator(group string, number int32) error {
	machine := coordstate.NewMachine()
	_, err := r.withLog(group, machine, func(log replication.Log) error {
		// Staged offsets belong to a decision only while that still owes this coordinator its marker.
		// Those of a Kafka producer say whose they are.
		r.RewoundGroups += machine.Salvage(func(producerID int64, afterSerial uint64) bool {
			decision := r.commits[producerID]
			ofKafka := decision != nil && decision.GetHolder() == 0
			return decision.GetAfterSerial() == afterSerial && (ofKafka || slices.ContainsFunc(decision.GetUnmarked(), func(p *statepb.PartitionRef) bool {
				return p.GetTopicId() == metadata.CoordinatorsID && p.GetPartition() == number
			}))
		}, r.endOf)
		r.Groups += len(machine.Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}}).GetGroups())
		state, _, err := machine.Checkpoint()
		if err != nil {
			return err
		}
		return replication.ForceNewGroup(log, r.self, state)
	})
	return err
}
