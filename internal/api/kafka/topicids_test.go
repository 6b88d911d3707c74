package kafka_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// addTopicIDs completes a Fetch or a Produce request whose version gives topics by id.
func (w wire) addTopicIDs(request kmsg.Request) {
	w.t.Helper()
	w.addOffsetTopicIDs(request)
	if request.GetVersion() < 13 {
		return
	}
	switch r := request.(type) {
	case *kmsg.FetchRequest:
		for i, topic := range r.Topics {
			r.Topics[i].TopicID = w.describe(topic.Topic).TopicID
		}
	case *kmsg.ProduceRequest:
		for i, topic := range r.Topics {
			r.Topics[i].TopicID = w.describe(topic.Topic).TopicID
		}
	}
}

// lastByName returns the last version of an API in which a stranger can ask about a name.
func lastByName(served kmsg.ApiVersionsResponseApiKey) int16 {
	if key := kmsg.Key(served.ApiKey); key == kmsg.Fetch || key == kmsg.Produce {
		return min(served.MaxVersion, 12)
	} else if key == kmsg.OffsetCommit || key == kmsg.OffsetFetch {
		return min(served.MaxVersion, 9)
	} else if key == kmsg.TxnOffsetCommit {
		return min(served.MaxVersion, 5)
	}
	return served.MaxVersion
}

// withID makes a request one of the latest version, for the topic with an id.
func withID(id [16]byte, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.Version, request.Topics[0].TopicID = 18, id
	for i := range request.ForgottenTopics {
		request.ForgottenTopics[i].TopicID = id
	}
	return request
}

// fill writes values with a prefix and a number to a topic's first partition.
func (n *node) fill(topic, prefix string, count int) {
	n.t.Helper()
	request := &api.ProduceRequest{Topic: topic}
	for i := range count {
		request.Records = append(request.Records, &api.Record{Value: fmt.Append(nil, prefix, i)})
	}
	_, err := n.grpc.Produce(testkit.Context(n.t), request)
	testkit.Must(n.t, err)
}

func (n *node) recreate(topic string) {
	n.t.Helper()
	_, err := n.grpc.DeleteTopic(testkit.Context(n.t), &api.DeleteTopicRequest{Name: topic})
	testkit.Must(n.t, err)
	n.create(topic, 1)
}

func TestASessionByIDNeverReadsTheNextTopicOfTheName(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 2)
	w := n.dial()
	w.write("t", 0, plain("v"))
	id := w.describe("t").TopicID
	full := withID(id, fetchRequest("t", 0, 0))
	full.SessionEpoch = 0
	response := w.ask(full).(*kmsg.FetchResponse)
	if got := summary(response); got != "0:0-1+1 1:0-0+0" || response.Topics[0].TopicID != id {
		t.Fatalf("a full fetch got %+v", response)
	}
	s := &session{w, "t", response.SessionID, 1}
	s.expect("a request by name", s.request(nil), "FETCH_SESSION_TOPIC_ID_ERROR")
	s.epoch--
	w.write("t", 1, plain("v"))
	s.expect("a partition is forgotten", withID(id, s.request(positions{0: 1}, 1)), "")

	n.recreate("t")
	n.fill("t", "new", 3)
	testkit.Eventually(t, "the id is unknown", func() bool { return summary(s.ask(withID(id, s.request(nil)))) == "0:UNKNOWN_TOPIC_ID" })
	s.expect("an id that never was", withID([16]byte{1}, fetchRequest("", 0)), "0:UNKNOWN_TOPIC_ID")
	s.expect("the id of zeros", withID([16]byte{}, fetchRequest("", 0)), "0:UNKNOWN_TOPIC_ID")
}

func TestATopicsEpochsAreAboveThoseOfTheLastOfItsName(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	n.fill("t", "old", 5)
	old := w.describe("t").Partitions[0].LeaderEpoch
	n.recreate("t")
	n.fill("t", "new", 10)
	epoch := w.describe("t").Partitions[0].LeaderEpoch

	stale := withID(w.describe("t").TopicID, fetchRequest("t", 5))
	stale.Topics[0].Partitions[0].CurrentLeaderEpoch = old
	response := w.ask(stale).(*kmsg.FetchResponse)
	expectCode(t, "a fetch in the old epoch", fetched(response)[0].ErrorCode, kerr.FencedLeaderEpoch)
	if hint := fetched(response)[0].CurrentLeader; hint.LeaderID != 1 || hint.LeaderEpoch != epoch || len(response.Brokers) != 1 ||
		fmt.Sprint(response.Brokers[0].Host, ":", response.Brokers[0].Port) != n.KafkaAddr() {
		t.Errorf("the refusal names the leader %+v at %+v", hint, response.Brokers)
	}
	for asked, want := range map[int32]int64{old: 0, epoch: 10, epoch + 1: -1} {
		if got := epochEnd(w.ask(epochRequest("t", asked))); got.EndOffset != want {
			t.Errorf("epoch %d: got %+v, want it to end at %d", asked, got, want)
		}
	}
	var stored kmsg.RecordBatch
	testkit.Must(t, stored.ReadFrom(fetched(w.ask(fetchRequest("t", 0)))[0].RecordBatches))
	if earliest := listed(w.ask(offsetsRequest("t", -2))); stored.PartitionLeaderEpoch != epoch || earliest.LeaderEpoch != epoch {
		t.Errorf("in epoch %d, a batch has %d and the earliest offset %d", epoch, stored.PartitionLeaderEpoch, earliest.LeaderEpoch)
	}
}

func TestARunningConsumerOfARecreatedTopicGetsAllOfItOrAnError(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	for name, versions := range map[string]*kversion.Versions{
		"ids": kversion.Stable(), "ids-in-metadata": kversion.V3_0_0(), "epochs": kversion.V2_7_0(), "neither": kversion.V2_0_0(), "no-session": kversion.V1_0_0(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n.create(name, 1)
			n.fill(name, "old", 5)
			consumer := n.client(kgo.ConsumeTopics(name), kgo.MaxVersions(versions), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
				kgo.FetchMaxWait(shortWait), kgo.MetadataMinAge(shortWait))
			poll(t, consumer, 5)
			n.recreate(name)
			n.fill(name, "new", 10)
			ctx := testkit.Context(t)
			fetches := consumer.PollFetches(ctx)
			testkit.Must(t, ctx.Err())
			if records := fetches.Records(); fetches.Err() == nil && (len(records) != 10 || string(records[0].Value) != "new0") {
				t.Errorf("got %d records and no error", len(records))
			}
			t.Log(fetches.NumRecords(), "records, and the error", fetches.Err())
		})
	}
	t.Run("grpc", func(t *testing.T) {
		t.Parallel()
		n.create("grpc", 1)
		n.fill("grpc", "old", 5)
		c, err := client.New(client.Config{Brokers: []string{n.Addr()}})
		testkit.Must(t, err)
		defer c.Close()
		count := 0
		for _, err = range c.Read(testkit.Context(t), client.ReadConfig{Topic: "grpc"}) {
			count++
			if count == 5 {
				n.recreate("grpc")
				n.fill("grpc", "new", 10)
			}
		}
		if count != 6 || !errors.Is(err, client.ErrUnknownTopic) {
			t.Errorf("the read ended after %d records with %v", count-1, err)
		}
	})
}

const shortWait = 20 * time.Millisecond

func TestTheTimestampsOfTieredStorageAreThoseOfALogWithout(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	n.fill("t", "v", 3)
	_, err := n.grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 1})
	testkit.Must(t, err)
	w := n.dial()
	for _, c := range []struct {
		timestamp, offset int64
		version           int16
	}{{-4, 1, 8}, {-5, -1, 9}, {-6, -1, 11}} {
		request := offsetsRequest("t", c.timestamp)
		request.Version = c.version
		if got := listed(w.succeed(request)); got.Offset != c.offset {
			t.Errorf("timestamp %d: got %+v, want offset %d", c.timestamp, got, c.offset)
		}
		request.Version--
		w.expectErrors(request, kerr.UnsupportedVersion)
	}
}

func TestAWriteByIDDoesNotTellAStrangerTheName(t *testing.T) {
	w := startWalk(t)
	w.create("secret", 1)
	request := produceRequest("secret", 0, plain("v"))
	request.Version = 13
	w.admin.addTopicIDs(request)
	if refused := produced(w.user.expectErrors(request, kerr.TopicAuthorizationFailed)); strings.Contains(*refused.ErrorMessage, "secret") {
		t.Errorf("the refusal says: %s", *refused.ErrorMessage)
	}
	w.recreate("secret")
	w.admin.expectErrors(request, kerr.UnknownTopicID)
}
