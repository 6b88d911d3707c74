package cluster_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestKafkasClientsCannotRemoveWhatIsHeld(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1)
		c.Create(topic, 1)
		c.fill(topic)
		c.hold(topic)
		admin := kadm.NewClient(c.Franz())

		trimmed, err := admin.DeleteRecords(c.Ctx, kadm.OffsetsList{{Topic: topic, At: records}}.Offsets())
		testkit.Must(t, err)
		if !errors.Is(trimmed[topic][0].Err, kerr.PolicyViolation) {
			t.Fatalf("DeleteRecords got %+v", trimmed)
		}
		if !strings.Contains(c.log.String(), hold) {
			t.Fatal("the broker's log does not name the hold")
		}
		deleted, err := admin.DeleteTopics(c.Ctx, topic)
		testkit.Must(t, err)
		if !errors.Is(deleted[topic].Err, kerr.PolicyViolation) || !strings.Contains(deleted[topic].ErrMessage, hold) {
			t.Fatalf("DeleteTopics got %+v", deleted)
		}
		altered, err := admin.AlterTopicConfigs(c.Ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("0")}}, topic)
		testkit.Must(t, err)
		testkit.Must(t, altered[0].Err)
		c.awaitRetention()
		c.expectWhole(topic)

		c.release()
		c.awaitEmpty(topic)
		_, err = admin.DeleteTopic(c.Ctx, topic)
		testkit.Must(t, err)
	})
}
