package kafka

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
)

func TestARefusalIsRepeatedOnlyForItsPartitionAndOnlyForAMoment(t *testing.T) {
	var e recentRefusals
	now, held, other := time.Now(), metadata.PartitionID{TopicID: "t", Partition: 0}, metadata.PartitionID{TopicID: "t", Partition: 1}
	e.note(held, errcode.New(errcode.GroupBehind, "behind"), now).answered(now)
	if e.repeat(held, now.Add(repeatRefusalFor-1)) == nil || e.repeat(other, now) != nil || e.repeat(held, now.Add(repeatRefusalFor)) != nil {
		t.Errorf("the refusal is repeated wrongly: %+v", e)
	}
	e.note(other, errcode.New(errcode.GroupBehind, "behind"), now.Add(2*repeatRefusalFor))
	if len(e.byPartition) != 1 {
		t.Errorf("an old refusal is kept: %+v", e)
	}
}
