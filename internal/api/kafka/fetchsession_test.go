package kafka_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// session is the client's side of a fetch session on one topic.
type session struct {
	wire
	topic     string
	id, epoch int32
}

// positions has offsets by partition.
type positions map[int32]int64

func (w wire) beginSession(topic string, offsets ...int64) *session {
	w.t.Helper()
	request := fetchRequest(topic, offsets...)
	request.SessionEpoch = 0
	response := w.ask(request).(*kmsg.FetchResponse)
	if response.SessionID == 0 || len(fetched(response)) != len(offsets) {
		w.t.Fatalf("a full fetch got %+v", response)
	}
	return &session{w, topic, response.SessionID, 1}
}

func (s *session) request(moved positions, forgotten ...int32) *kmsg.FetchRequest {
	request := fetchRequest(s.topic, make([]int64, len(moved))...)
	i := 0
	for number, offset := range moved {
		p := &request.Topics[0].Partitions[i]
		p.Partition, p.FetchOffset = number, offset
		i++
	}
	request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: s.topic, Partitions: forgotten}}
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	s.epoch++
	return request
}

// summary has, for each partition of a response, its number and either its error or its bounds and its count of batches.
func summary(response kmsg.Response) string {
	var parts []string
	if err := kerr.TypedErrorForCode(response.(*kmsg.FetchResponse).ErrorCode); err != nil {
		return err.Message
	}
	for _, topic := range response.(*kmsg.FetchResponse).Topics {
		for _, p := range topic.Partitions {
			if err := kerr.TypedErrorForCode(p.ErrorCode); err != nil {
				parts = append(parts, fmt.Sprintf("%d:%s", p.Partition, err.Message))
			} else {
				parts = append(parts, fmt.Sprintf("%d:%d-%d+%d", p.Partition, p.LogStartOffset, p.HighWatermark, len(p.RecordBatches)/len(plain("v"))))
			}
		}
	}
	return strings.Join(parts, " ")
}

func (s *session) expect(what string, request *kmsg.FetchRequest, want string) {
	s.t.Helper()
	if got := summary(s.ask(request)); got != want {
		s.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestAnIncrementalFetchHasOnlyThePartitionsWithNews(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 4)
	w, s := n.dial(), n.dial().beginSession("t", 0, 0, 0)
	s.expect("no news", s.request(nil), "")

	poll := waiting(s.request(nil), 1)
	s.send(poll)
	w.write("t", 1, plain("v"))
	if got := summary(s.receive(poll)); got != "1:0-1+1" {
		t.Errorf("a long poll got %q", got)
	}
	s.expect("a position that has not moved", s.request(nil), "1:0-1+1")
	s.expect("one that has", s.request(positions{1: 1}), "")

	_, err := n.grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", Partition: 1, BeforeOffset: 1})
	testkit.Must(t, err)
	s.expect("a trim", s.request(nil), "1:1-1+0")
	s.expect("a seek below the start", s.request(positions{1: 0}), "1:OFFSET_OUT_OF_RANGE")
	s.expect("an error that lasts", s.request(nil), "1:OFFSET_OUT_OF_RANGE")
	s.expect("an error that is over", s.request(positions{1: 1}), "1:1-1+0")
	s.expect("a new partition", s.request(positions{3: 0}), "3:0-0+0")
	s.expect("one that does not exist", s.request(positions{9: 0}), "9:UNKNOWN_TOPIC_OR_PARTITION")

	w.write("t", 0, plain("v"))
	s.expect("forgotten partitions", s.request(nil, 0, 9), "")
	w.write("t", 0, plain("v"))
	s.expect("news of a forgotten partition", s.request(nil), "")

	poll = waiting(s.request(nil, 1, 2), 1)
	s.send(poll)
	_, err = n.grpc.DeleteTopic(testkit.Context(t), &api.DeleteTopicRequest{Name: "t"})
	testkit.Must(t, err)
	if err := kerr.ErrorForCode(fetched(s.receive(poll))[0].ErrorCode); !kerr.IsRetriable(err) {
		t.Errorf("the end of a term gave %v", err)
	}
}

func TestASessionIsKnownOnlyOnItsConnectionAndInItsEpoch(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 1)
	s := n.dial().beginSession("t", 0)
	stranger := *s
	stranger.wire = n.dial()
	stranger.expect("another connection", stranger.request(nil), "FETCH_SESSION_ID_NOT_FOUND")

	request := s.request(nil)
	s.expect("the next epoch", request, "")
	s.expect("the same again", request, "INVALID_FETCH_SESSION_EPOCH")
	s.expect("the one after", s.request(nil), "")

	next := s.beginSession("t", 0)
	s.expect("a session that was replaced", s.request(nil), "FETCH_SESSION_ID_NOT_FOUND")
	closing := next.request(nil)
	closing.SessionEpoch = -1
	next.expect("the last request", waiting(closing, 1), "")
	next.epoch = 1
	next.expect("a session that was closed", next.request(nil), "FETCH_SESSION_ID_NOT_FOUND")

	s = s.beginSession("t", 0)
	if response := s.ask(waiting(s.request(nil, 0), 1)).(*kmsg.FetchResponse); response.ErrorCode != 0 || response.SessionID != 0 {
		t.Errorf("forgetting the last partition gave %+v", response)
	}
	s.expect("an empty session", s.request(nil), "FETCH_SESSION_ID_NOT_FOUND")
}

func TestASessionsPartitionsTakeTurnsWhenAResponseIsFull(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 3)
	w, s := n.dial(), n.dial().beginSession("t", 0, 0, 0)
	for i := range int32(6) {
		w.write("t", i%3, plain("v"))
	}
	for _, want := range []string{"0:0-2+1 1:0-2+0 2:0-2+0", "1:0-2+1", "2:0-2+1", "0:0-2+1"} {
		request := s.request(nil)
		request.MaxBytes = 1
		s.expect("one batch", request, want)
	}
}

func TestSessionsShareABoundAndGiveItBack(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 1)
	// Long names are the cheapest way to fill it. These 30 take about a thirty-third.
	var names int
	grow := func(request *kmsg.FetchRequest) *kmsg.FetchRequest {
		for range 30 {
			names++
			request.Topics = append(request.Topics, fetchRequest(fmt.Sprintf("%32000d", names), 0).Topics...)
		}
		return request
	}
	small := n.dial().beginSession("t", 0)
	var first, full wire
	for sessions := 0; ; sessions++ {
		request := grow(fetchRequest("t", 0))
		request.SessionEpoch, full = 0, n.dial()
		if full.ask(request).(*kmsg.FetchResponse).SessionID == 0 {
			break
		}
		if sessions == 40 {
			t.Fatal("sessions have no bound")
		}
		if sessions == 0 {
			first = full
		}
	}
	small.expect("growth without room", grow(small.request(nil)), "FETCH_SESSION_ID_NOT_FOUND")
	first.Close()
	testkit.Eventually(t, "a closed connection's session makes room", func() bool {
		request := grow(fetchRequest("t", 0))
		request.SessionEpoch = 0
		return full.ask(request).(*kmsg.FetchResponse).SessionID != 0
	})
}

func TestLargeAndSmallBatchesAreSentInEveryVersion(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 2, "message.timestamp.type=LogAppendTime")
	w, values := n.dial(), []string{strings.Repeat("large", 100_000), "small"}
	for i := range int32(4) {
		w.write("t", i%2, plain(values[i%2]))
	}
	for version := int16(4); version <= 12; version++ {
		request := fetchRequest("t", 0, 0, 0)
		request.Version, request.IsolationLevel = version, int8(version%2)
		answers := fetched(w.ask(request))
		expectCode(t, "the partition after the records", answers[2].ErrorCode, kerr.UnknownTopicOrPartition)
		for i, value := range values {
			size := len(plain(value))
			if answers[i].HighWatermark != 2 || answers[i].PreferredReadReplica != -1 || len(answers[i].RecordBatches) != 2*size {
				t.Fatalf("version %d: partition %d has %d bytes, and ends at %d", version, i, len(answers[i].RecordBatches), answers[i].HighWatermark)
			}
			second := answers[i].RecordBatches[size:]
			header, err := batch.VerifiedHeader(second)
			if err != nil || header.BaseOffset != 1 || header.MaxTimeMs <= 1 || !bytes.Contains(second, []byte(value)) {
				t.Errorf("version %d: partition %d has %+v, %v", version, i, header, err)
			}
		}
	}
}

func TestARevocationReachesASessionsQuietPartitions(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	w.create("quiet", 1)
	w.addUser("reader", "read topic quiet")
	s := w.login("reader").beginSession("quiet", 0)
	s.expect("before", s.request(nil), "")
	w.revoke("reader", "read topic quiet")
	s.expect("after", s.request(nil), "0:TOPIC_AUTHORIZATION_FAILED")
	w.admin.write("quiet", 0, plain("secret"))
	s.expect("with records", s.request(nil), "0:TOPIC_AUTHORIZATION_FAILED")
}
