package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func TestABatchIsCopiedUnlessItIsNearlyAllOfItsRequest(t *testing.T) {
	frame := make([]byte, 16<<10)
	for bytes, shared := range map[int]bool{len(frame) - 100: true, len(frame) / 2: false, 80: false} {
		if kept := (write{data: frame[:bytes], frameBytes: len(frame)}).detached(); len(kept) != bytes || (&kept[0] == &frame[0]) != shared {
			t.Errorf("a batch of %d bytes in a request of %d: want shared to be %v", bytes, len(frame), shared)
		}
	}
}

func BenchmarkTenfold(b *testing.B) {
	request := func(name string, usual int, requestOf func(size int) kmsg.Request) {
		costly.Tenfold(b, name, usual, func(size int) func() {
			frame := frameOf(requestOf(size), 1)
			return func() {
				m, err := measure(parsePreamble(frame), frame)
				testkit.Must(b, err, m.decode())
			}
		})
	}
	request("Produce", 100, func(n int) kmsg.Request {
		partitions := slices.Repeat([]kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 1000)}}, n)
		return &kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{{Topic: "orders", Partitions: partitions}}}
	})
	request("Metadata", 1000, func(n int) kmsg.Request {
		return &kmsg.MetadataRequest{Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("orders")}}, n)}
	})
	request("tagged fields", 1000, func(n int) kmsg.Request {
		tagged := &kmsg.MetadataRequest{Version: 9}
		for tag := range uint32(n) {
			tagged.UnknownTags.Set(tag, nil)
		}
		return tagged
	})
	costly.Tenfold(b, "subscription and assignment", 1000, func(n int) func() {
		topics, owned := make([]string, n), map[string][]int32{}
		for i := range topics {
			topics[i] = fmt.Sprint("topic-", i)
			owned[topics[i]] = []int32{0, 1, 2}
		}
		subscription, assignment := classic.AsConsumer(topics, owned)
		group := &statepb.ClassicGroup{ProtocolType: classic.ConsumerType}
		member := &statepb.ClassicMember{Protocols: []*statepb.ClassicProtocol{{Metadata: subscription}}, Assignment: assignment}
		return func() {
			walked := 0
			walkSubscription(&walker{rest: subscription}, func(string) { walked++ })
			listed, _ := classic.Topics(group, member)
			testkit.WantEqual(b, "topics", []int{walked, len(listed), len(classic.Owned(group, member))}, n, n, n)
		}
	})
	costly.Tenfold(b, "SCRAM", 40, func(n int) func() {
		message := "c=biws,r=nonce" + strings.Repeat(",ext=value", n) + ",p=proof"
		return func() { scramFinal.FindStringSubmatch(message) }
	})
}
