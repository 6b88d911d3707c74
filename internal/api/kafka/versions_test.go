package kafka_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
)

// trial returns a request on topic "t", or on a spare one, and says whether the response is right.
type trial func(version int16, spare string) (kmsg.Request, func(kmsg.Response) bool)

func judged[Response kmsg.Response](right func(Response) bool) func(kmsg.Response) bool {
	return func(response kmsg.Response) bool { return right(response.(Response)) }
}

// dataTrials expect "t" to have one record, in its first partition, and write to its second.
var dataTrials = map[kmsg.Key]trial{
	kmsg.Produce: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		return produceRequest("t", 1, plain("v")), func(r kmsg.Response) bool {
			if version < 3 {
				return produced(r).ErrorCode == kerr.UnsupportedVersion.Code
			}
			return produced(r).ErrorCode == 0 && produced(r).BaseOffset == int64(version-3)
		}
	},
	kmsg.Fetch: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return fetchRequest("t", 0), func(r kmsg.Response) bool {
			return fetched(r)[0].HighWatermark == 1 && len(fetched(r)[0].RecordBatches) == len(plain("v"))
		}
	},
	kmsg.ListOffsets: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return offsetsRequest("t", -1), func(r kmsg.Response) bool { return listed(r).Offset == 1 }
	},
	kmsg.OffsetForLeaderEpoch: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return epochRequest("t", 0), func(r kmsg.Response) bool { return epochEnd(r).ErrorCode == 0 && epochEnd(r).EndOffset == 0 }
	},
	kmsg.Metadata: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.MetadataRequest{}, judged(func(r *kmsg.MetadataResponse) bool {
			return len(r.Brokers) == 1 && slices.ContainsFunc(r.Topics, func(t kmsg.MetadataResponseTopic) bool {
				return *t.Topic == "t" && t.Partitions[1].Leader == 1
			})
		})
	},
	kmsg.ApiVersions: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return kmsg.NewPtrApiVersionsRequest(), judged(func(r *kmsg.ApiVersionsResponse) bool { return r.ErrorCode == 0 && len(r.ApiKeys) > 1 })
	},
	kmsg.CreateTopics: func(_ int16, spare string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: spare, NumPartitions: -1, ReplicationFactor: -1}}},
			judged(func(r *kmsg.CreateTopicsResponse) bool { return r.Topics[0].ErrorCode == 0 })
	},
	kmsg.DeleteTopics: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		made := fmt.Sprint("spare-", version+1) // by CreateTopics, which comes first
		return &kmsg.DeleteTopicsRequest{TopicNames: []string{made}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &made}}},
			judged(func(r *kmsg.DeleteTopicsResponse) bool {
				return r.Topics[0].ErrorCode == 0 && *r.Topics[0].Topic == made
			})
	},
	kmsg.DeleteRecords: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		partitions := []kmsg.DeleteRecordsRequestTopicPartition{{Partition: 1, Offset: int64(version + 1)}}
		return &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: partitions}}},
			judged(func(r *kmsg.DeleteRecordsResponse) bool {
				return r.Topics[0].Partitions[0].LowWatermark == int64(version+1)
			})
	},
	kmsg.CreatePartitions: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: int32(version + 3)}}},
			judged(func(r *kmsg.CreatePartitionsResponse) bool { return r.Topics[0].ErrorCode == 0 })
	},
	kmsg.DescribeConfigs: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"cleanup.policy"}}
		return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{resource}},
			judged(func(r *kmsg.DescribeConfigsResponse) bool { return *r.Resources[0].Configs[0].Value == "delete" })
	},
	kmsg.AlterConfigs: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return replaceRequest(kmsg.ConfigResourceTypeTopic, "t", "segment.ms=60000"),
			judged(func(r *kmsg.AlterConfigsResponse) bool { return r.Resources[0].ErrorCode == 0 })
	},
	kmsg.ListConfigResources: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}},
			judged(func(r *kmsg.ListConfigResourcesResponse) bool {
				return r.ErrorCode == 0 && len(r.ConfigResources) == int(version)
			})
	},
	kmsg.IncrementalAlterConfigs: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}
		resource.Configs = []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: new("60000")}}
		return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}},
			judged(func(r *kmsg.IncrementalAlterConfigsResponse) bool { return r.Resources[0].ErrorCode == 0 })
	},
	kmsg.DescribeCluster: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return kmsg.NewPtrDescribeClusterRequest(), judged(func(r *kmsg.DescribeClusterResponse) bool {
			return r.ClusterID != "" && r.ControllerID == 1 && len(r.Brokers) == 1
		})
	},
}

func TestEveryAdvertisedVersionIsAnswered(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 2)
	w := n.dial()
	w.write("t", 0, plain("v"))
	tried := 0
	for _, served := range w.ask(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		try := dataTrials[kmsg.Key(served.ApiKey)]
		if try != nil {
			tried++
		}
		for version := served.MinVersion; version <= served.MaxVersion; version++ {
			// Even an empty request gets a response that can be read. Only acks=0 does not.
			if empty := kmsg.RequestForKey(served.ApiKey); served.ApiKey != kmsg.Produce.Int16() {
				empty.SetVersion(version)
				w.ask(empty)
			}
			if try != nil {
				request, right := try(version, fmt.Sprint("spare-", version))
				request.SetVersion(version)
				w.addTopicIDs(request)
				if response := w.ask(request); !right(response) {
					t.Errorf("%T v%d: got %+v", request, version, response)
				}
			}
		}
	}
	if tried != len(dataTrials) {
		t.Errorf("%d of %d APIs are advertised", tried, len(dataTrials))
	}
}
