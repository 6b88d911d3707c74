package client

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestBadSettingsAreRefused(t *testing.T) {
	for _, address := range []string{"", "localhost", "localhost:", "localhost:0", "localhost:70000", "http://localhost:7420"} {
		if _, err := New(Config{Brokers: []string{address}}); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), `"`+address+`"`) {
			t.Errorf("address %q: %v", address, err)
		}
	}
	c := newFakeCluster(t, 1, 1).client(t, 0)
	for _, cfg := range []ProducerConfig{{Acks: 9}, {Compression: "zip"}, {Linger: -1}, {BufferBytes: -1}} {
		if _, err := c.NewProducer(cfg); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
	for _, cfg := range []ReadConfig{
		{}, {Topic: "t", From: AtOffset(-1)}, {Topic: "t", From: Last(-1)}, {Topic: "t", Reset: ResetLatest},
		{Topic: "t", Group: "g", Clock: EventClock, Until: time.Now()},
	} {
		if _, err := readValues(t, c, cfg); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestNoReachableBrokerIsAnErrorThatNamesEachAddress(t *testing.T) {
	t.Parallel()
	silent := testkit.SilentAddr(t)
	closed := testkit.ReserveAddr(t)
	c, err := New(Config{Brokers: []string{closed, silent}, Timeout: 500 * time.Millisecond})
	testkit.Must(t, err)
	defer c.Close()
	_, err = c.CreateTopic(testkit.Context(t), TopicSpec{Name: "t"})
	if !errors.Is(err, ErrNoBroker) || !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown) ||
		!strings.Contains(err.Error(), closed+" (connection refused)") || !strings.Contains(err.Error(), silent+" (no answer)") {
		t.Errorf("got %v", err)
	}
}

func TestACallPassesOverASilentBroker(t *testing.T) {
	t.Parallel()
	f := newFakeCluster(t, 1, 1)
	silent := testkit.SilentAddr(t)
	c, err := New(Config{Brokers: []string{silent, f.addresses[0]}})
	testkit.Must(t, err)
	defer c.Close()
	if _, err := c.ListTopics(testkit.Context(t)); err != nil {
		t.Fatal(err)
	}
	if order := c.brokers.order("", false); order[0] != f.addresses[0] {
		t.Errorf("the next call would ask %v", order)
	}
}

func failOnce[Req any](f *fakeCluster, code pb.ErrorCode) {
	f.do(func() {
		f.unaryFault = func(req any) *pb.Error {
			if _, ok := req.(Req); !ok {
				return nil
			}
			f.unaryFault = nil
			return &pb.Error{Code: code}
		}
	})
}

func TestARetriedCreateFindsItsOwnTopic(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	c := f.client(t, 0)
	failOnce[*pb.CreateTopicRequest](f, outcomeUnknown)
	if _, err := c.CreateTopic(testkit.Context(t), TopicSpec{Name: "new"}); err != nil {
		t.Fatal(err)
	}
	if _, err := c.CreateTopic(testkit.Context(t), TopicSpec{Name: "new"}); !errors.Is(err, ErrTopicExists) {
		t.Fatalf("a second create: %v", err)
	}
}

func TestAWriteThatWasSentAndNotAnsweredHasAnUnknownOutcome(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFakeCluster(t, 1, 1)
		c := f.client(t, 0)
		if _, err := c.ListTopics(testkit.Context(t)); err != nil {
			t.Fatal(err)
		}
		f.do(func() { f.paused[1] = true })
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if _, err := c.CreateTopic(ctx, TopicSpec{Name: "new"}); !errors.Is(err, ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestOnlyTheMetadataCanSayThatATopicIsUnknown(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	c := f.client(t, 0)
	failOnce[*pb.ListOffsetsRequest](f, unknownTopic)
	if _, err := c.ListOffsets(testkit.Context(t), OffsetQuery{Topic: "t"}); err != nil {
		t.Fatal(err)
	}
	failOnce[*pb.ListOffsetsRequest](f, unknownTopic)
	if _, err := c.ListOffsets(testkit.Context(t), OffsetQuery{Topic: "other"}); !errors.Is(err, ErrUnknownTopic) {
		t.Fatalf("got %v", err)
	}
}

func TestAMemberThatIsEvictedBeforeItsFirstAnswerJoinsAsAnother(t *testing.T) {
	f, ids := newFakeCluster(t, 1, 1), map[string]bool{}
	f.do(func() {
		f.unaryFault = func(req any) *pb.Error {
			heartbeat, ok := req.(*pb.HeartbeatRequest)
			if !ok {
				return nil
			}
			ids[heartbeat.GetMemberId()] = true
			if len(ids) == 1 {
				return &pb.Error{Code: pb.ErrorCode_ERROR_CODE_UNKNOWN_MEMBER}
			}
			return &pb.Error{Code: pb.ErrorCode_ERROR_CODE_INVALID_ARGUMENT} // The fake has no groups.
		}
	})
	_, err := f.client(t, 0).JoinGroup(testkit.Context(t), GroupConfig{Group: "g", Topics: []string{"t"}, Logger: testkit.Quiet})
	testkit.WantError(t, err, ErrInvalid)
}
