package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/millpond-log/millpond/client"
)

func clusterDisks(ctx context.Context, e *env, topics []string) (report, error) {
	disks, err := await(ctx, e, e.client.DescribeDisks, topics)
	return diskList(listOf(disks, func(d client.Disk) diskDetail {
		detail := diskDetail{
			Broker: d.Broker, Path: d.Path, TotalBytes: d.TotalBytes, FreeBytes: d.FreeBytes, ReplicaCount: d.ReplicaCount, ReplicaBytes: d.ReplicaBytes,
			Replicas: listOf(d.Replicas, func(r client.ReplicaSize) replicaSize { return replicaSize{r.Topic, r.Partition, r.Bytes} }),
		}
		if d.Err != nil {
			detail.Error = d.Err.Error()
		}
		return detail
	})), err
}

type diskList []diskDetail

type diskDetail struct {
	Broker       int32         `json:"broker"`
	Error        string        `json:"error,omitempty"`
	Path         string        `json:"path"`
	TotalBytes   int64         `json:"total_bytes"`
	FreeBytes    int64         `json:"free_bytes"`
	ReplicaCount int           `json:"replica_count"`
	ReplicaBytes int64         `json:"replica_bytes"`
	Replicas     []replicaSize `json:"replicas"`
}

type replicaSize struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Bytes     int64  `json:"bytes"`
}

func (r diskList) writeText(w io.Writer) {
	size := func(bytes int64) string {
		if bytes < 0 {
			return "-"
		}
		return byteSize(bytes)
	}
	fmt.Fprintln(w, "BROKER\tREPLICAS\tUSED\tFREE\tTOTAL\tDIRECTORY")
	for _, d := range r {
		if d.Error != "" {
			fmt.Fprintf(w, "%d\t-\t-\t-\t-\t(%s)\n", d.Broker, d.Error)
		} else {
			fmt.Fprintf(w, "%d\t%d\t%s\t%s\t%s\t%s\n", d.Broker, d.ReplicaCount, size(d.ReplicaBytes), size(d.FreeBytes), size(d.TotalBytes), printable(d.Path))
		}
	}
	header := "\nBROKER\tTOPIC\tPARTITION\tSIZE\n"
	for _, d := range r {
		for _, replica := range d.Replicas {
			fmt.Fprintf(w, "%s%d\t%s\t%d\t%s\n", header, d.Broker, replica.Topic, replica.Partition, size(replica.Bytes))
			header = ""
		}
	}
}
