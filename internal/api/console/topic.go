package console

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
)

// Topic is one topic in full.
type Topic struct {
	topicRow
	// Bytes is what one replica of each partition retains. It is absent unless every partition has answered.
	Bytes        *exact         `json:"bytes"`
	Settings     []setting      `json:"settings"`
	Holds        []hold         `json:"holds"`
	Rows         []partitionRow `json:"rows"`
	Readers      []groupRow     `json:"readers"`
	AppendedPlot []line         `json:"appendedPlot"`
}

type setting struct {
	Key     string `json:"key"`
	Value   string `json:"value"`
	Default bool   `json:"default"`
}

type hold struct {
	Name     string `json:"name"`
	PlacedBy string `json:"placedBy"`
	PlacedMs exact  `json:"placedMs"`
	// UntilMs is absent if only a release ends it.
	UntilMs exact `json:"untilMs,omitzero"`
}

type partitionRow struct {
	placed
	Partition   int32    `json:"partition"`
	Epoch       exact    `json:"epoch"`
	Start       *exact   `json:"start"`
	Stable      *exact   `json:"stable"`
	End         *exact   `json:"end"`
	Bytes       *exact   `json:"bytes"`
	WatermarkMs *exact   `json:"watermarkMs"`
	Appended    *float64 `json:"appended"`
}

func (c *Console) Topic(ctx context.Context, r Request) (*Topic, error) {
	topic, err := linkedTopic(ctx, r.service, r.Query.Get("name"), "")
	if err != nil {
		return nil, err
	}
	sample := c.traffic.get(ctx).topics[topic.GetId()]
	t := &Topic{
		topicRow: summarize(topic, sample), Readers: c.groups.get(ctx).readersOf(topic.GetName()), AppendedPlot: []line{{topic.GetName(), sample.appended}},
	}
	for _, entry := range topicconfig.Describe(topic.GetConfig()) {
		t.Settings = append(t.Settings, setting{entry.Key, entry.Value, entry.Default})
	}
	for _, p := range topic.GetPartitions() {
		row := partitionRow{placed: placementOf(p), Partition: p.GetPartition(), Epoch: exact(p.GetLeaderEpoch())}
		if sampled, ok := sample.partitions[p.GetPartition()]; ok {
			row.Start, row.Stable, row.End = known(sampled.offsets.GetStartOffset()), known(sampled.offsets.GetStableOffset()), known(sampled.offsets.GetEndOffset())
			row.WatermarkMs, row.Appended = (*exact)(sampled.offsets.WatermarkMs), sampled.appended
		}
		t.Rows = append(t.Rows, row)
	}
	if stored := r.service.Metadata.View().TopicByID(t.ID); stored != nil {
		for _, h := range stored.HoldsInForce(r.service.Metadata.Now().UnixMilli()) {
			t.Holds = append(t.Holds, hold{h.GetName(), h.GetPlacedBy(), exact(h.GetPlacedMs()), exact(h.GetUntilMs())})
		}
		t.addSizes(ctx, r.service, stored)
	}
	return t, nil
}

// addSizes asks the leaders, which may have to read a batch for it, so only this page does and the samples do not.
func (t *Topic) addSizes(ctx context.Context, s *Services, topic *metadata.Topic) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	t.Bytes = new(exact)
	for i, bytes := range s.Reads.PartitionBytes(ctx, topic)[:len(t.Rows)] {
		t.Rows[i].Bytes = known(bytes)
		if bytes < 0 {
			t.Bytes = nil
		} else if t.Bytes != nil {
			*t.Bytes += exact(bytes)
		}
	}
}
