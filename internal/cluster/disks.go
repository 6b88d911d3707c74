package cluster

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
)

// unknownSize stands for the size of a file system that reports none.
const unknownSize = -1

// Disks reports on the brokers' data directories.
type Disks struct {
	*env
	// Dir is this node's.
	Dir *datadir.Dir
}

// DescribeDisks asks every broker. One that cannot answer gets an error of its own.
func (s *Disks) DescribeDisks(ctx context.Context, request *api.DescribeDisksRequest) (*api.DescribeDisksResponse, error) {
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range request.GetTopics() {
		if _, err := s.Metadata.Topic(ctx, name, "", 0); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, forward.WithinHalf(ctx, forward.FanOutTimeout))
	defer cancel()
	return &api.DescribeDisksResponse{Disks: forward.Map(view.Brokers(), func(broker *statepb.Broker) *api.Disk {
		to := metadata.Member(broker)
		if to == s.Self {
			return s.OwnDisk(ctx, request)
		}
		if !s.Host.Alive(to) {
			return &api.Disk{Broker: to.Node, Error: errcode.ToProto(errcode.New(errcode.Unavailable, "the broker is down"))}
		}
		reply, err := s.Metadata.Network.Call(ctx, to.Node, peer.Forward, &peerpb.Call{Disk: to.Disk, Body: &peerpb.Call_DescribeDisk{DescribeDisk: request}})
		if reply.GetDisk() == nil {
			err = cmp.Or(err, errcode.FromProto(reply.GetError()))
			return &api.Disk{Broker: to.Node, Error: errcode.ToProto(errcode.New(errcode.Unavailable, "the broker did not answer, or is too old to: %v", err))}
		}
		return reply.GetDisk()
	})}, nil
}

// OwnDisk is this node's part of DescribeDisks.
func (s *Disks) OwnDisk(ctx context.Context, request *api.DescribeDisksRequest) *api.Disk {
	disk, err := s.Measure(ctx, s.Metadata.View(), func(string, int32) bool { return true })
	if err != nil {
		return &api.Disk{Broker: s.Self.Node, Error: errcode.ToProto(err)}
	}
	listed, all := map[string]bool{}, disk.GetReplicas()
	for _, name := range request.GetTopics() {
		listed[name] = true
	}
	disk.Replicas = nil
	for _, replica := range all {
		if listed[replica.GetTopic()] {
			disk.Replicas = append(disk.Replicas, replica)
		}
	}
	return disk
}

// LogDir returns the absolute path of this node's data directory.
func (s *Disks) LogDir() string {
	path, _ := filepath.Abs(s.Dir.Path()) // Without a working directory, the path as it was given will do.
	return strings.ToValidUTF8(cmp.Or(path, s.Dir.Path()), "?")
}

// Measure describes this node's directory, with those of its replicas that are wanted, by topic and partition.
func (s *Disks) Measure(ctx context.Context, view *metadata.View, wanted func(topic string, partition int32) bool) (*api.Disk, error) {
	total, totalErr := s.Dir.FS().TotalBytes(s.Dir.Path())
	free, freeErr := s.Dir.FS().FreeBytes(s.Dir.Path())
	if err := cmp.Or(totalErr, freeErr); err != nil {
		return nil, errcode.New(errcode.Unavailable, "the disk cannot be measured: %s", strings.ToValidUTF8(err.Error(), "?"))
	}
	if total == 0 {
		total, free = unknownSize, unknownSize
	}
	disk := &api.Disk{Broker: s.Self.Node, Path: s.LogDir(), TotalBytes: total, FreeBytes: free}
	for _, topic := range view.Topics() {
		for i, placement := range topic.GetPartitions() {
			partition := int32(i)
			if !metadata.Hosts(placement, s.Self.Node) || !wanted(topic.GetName(), partition) {
				continue
			}
			if ctx.Err() != nil {
				return nil, errcode.New(errcode.Unavailable, "only %d replicas could be measured in time", disk.GetReplicaCount())
			}
			bytes := s.Dir.SizeOf(filepath.Join(s.Dir.Logs(), topic.GroupID(partition)))
			disk.Replicas = append(disk.Replicas, &api.ReplicaSize{Topic: topic.GetName(), Partition: partition, Bytes: bytes})
			disk.ReplicaCount++
			disk.ReplicaBytes += bytes
		}
	}
	return disk, nil
}
