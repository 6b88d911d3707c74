package kafka

import (
	"context"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/security/access"
)

// describeLogDirs reports this broker's one directory. Kafka's offset lag is a replica's
// own high watermark less its end, which is 0 but for a copy between two directories.
func describeLogDirs(ctx context.Context, c *call, request *kmsg.DescribeLogDirsRequest, response *kmsg.DescribeLogDirsResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	var view *metadata.View
	err := c.checkCluster(access.Describe)
	if err == nil {
		view, err = c.service.Metadata.RecentView(ctx)
	}
	if err != nil {
		response.ErrorCode, _ = c.adminError(err)
		return
	}
	asked := newSelection(request.Topics, func(t kmsg.DescribeLogDirsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = c.service.Disks.LogDir()
	disk, err := c.service.Disks.Measure(ctx, view, asked.has)
	if err != nil {
		dir.ErrorCode = kerr.KafkaStorageError.Code
	} else {
		dir.TotalBytes, dir.UsableBytes = disk.GetTotalBytes(), disk.GetFreeBytes()
	}
	for _, replica := range disk.GetReplicas() {
		if count := len(dir.Topics); count == 0 || dir.Topics[count-1].Topic != replica.GetTopic() {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: replica.GetTopic()})
		}
		last := &dir.Topics[len(dir.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: replica.GetPartition(), Size: replica.GetBytes()})
	}
	response.Dirs = append(response.Dirs, dir)
}

// alterReplicaLogDirs has nothing to move: a replica is in the broker's one directory already, or the request is wrong.
func alterReplicaLogDirs(ctx context.Context, c *call, request *kmsg.AlterReplicaLogDirsRequest, response *kmsg.AlterReplicaLogDirsResponse) {
	var view *metadata.View
	refusal := c.checkCluster(access.Alter)
	if refusal == nil {
		view, refusal = c.service.Metadata.RecentView(ctx)
	}
	own := c.service.Disks.LogDir()
	check := func(dir, name string, partition int32) error {
		if refusal != nil {
			return refusal
		}
		if filepath.Clean(dir) != own {
			return refuse(kerr.LogDirNotFound, "the broker's only directory is %q", own)
		}
		topic, err := view.Find(name, "", partition)
		if err == nil && !metadata.Hosts(topic.GetPartitions()[partition], c.service.Metadata.Self.Node) {
			return refuse(kerr.ReplicaNotAvailable, "the broker has no replica of the partition")
		}
		return err
	}
	for _, dir := range request.Dirs {
		for _, t := range dir.Topics {
			topic := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, partition := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: partition, ErrorCode: errorCode(check(dir.Dir, t.Topic, partition))})
			}
			response.Topics = append(response.Topics, topic)
		}
	}
}
