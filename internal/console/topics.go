package console

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/topicconfig"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxMapped bounds the partitions in the map, unless its first topic has more.
const maxMapped = 2000

// health counts partitions.
type health struct {
	Partitions int `json:"partitions"`
	Leaderless int `json:"leaderless"`
	// Degraded have a leader, and a replica that is not in sync.
	Degraded int `json:"degraded"`
}

func (h *health) count(p *api.Partition) {
	if h.Partitions++; len(p.GetInSync()) == 0 {
		h.Leaderless++
	} else if slices.ContainsFunc(p.GetReplicas(), func(id int32) bool { return !slices.Contains(p.GetInSync(), id) }) {
		h.Degraded++
	}
}

type topicRow struct {
	Name string `json:"name"`
	health
	Replicas       int   `json:"replicas"`
	Compacted      bool  `json:"compacted"`
	RetentionMs    exact `json:"retentionMs"`
	RetentionBytes exact `json:"retentionBytes"`
	// Retained counts offsets. It is absent unless every partition has answered.
	Retained *exact   `json:"retained"`
	Appended *float64 `json:"appended"`
}

func summarize(topic *api.Topic, sample topicSample) topicRow {
	row := topicRow{
		Name: topic.GetName(), Compacted: isCompacted(topic), Appended: sample.appended.last(),
		RetentionMs: exact(topic.GetRetentionMs()), RetentionBytes: exact(topic.GetRetentionBytes()),
	}
	for _, p := range topic.GetPartitions() {
		row.count(p)
		row.Replicas = max(row.Replicas, len(p.GetReplicas()))
	}
	if len(sample.partitions) == row.Partitions {
		for _, p := range sample.partitions {
			row.Retained = plus(row.Retained, exact(p.offsets.GetEndOffset()-p.offsets.GetStartOffset()))
		}
	}
	return row
}

func isCompacted(topic *api.Topic) bool {
	settings, _ := topicconfig.Parse(topic.GetConfig()) // They were checked when they were set.
	return settings.Compact
}

// Topics is the list of topics.
type Topics struct {
	Topics  []topicRow `json:"topics"`
	Omitted int        `json:"omitted"`
}

func (c *Console) Topics(ctx context.Context, r Request) (*Topics, error) {
	topics, omitted, err := c.matchingTopics(ctx, r)
	if err != nil {
		return nil, err
	}
	list, traffic := &Topics{Omitted: omitted}, c.traffic.get(ctx)
	for _, topic := range topics {
		list.Topics = append(list.Topics, summarize(topic, traffic.topics[topic.GetId()]))
	}
	return list, nil
}

// matchingTopics puts the pipelines' own topics last.
func (c *Console) matchingTopics(ctx context.Context, r Request) (_ []*api.Topic, omitted int, _ error) {
	described, err := c.describe(ctx, &api.MetadataRequest{AllTopics: true})
	var users, pipelines []*api.Topic
	for _, topic := range described.GetTopics() {
		if belongsToPipeline(topic.GetName()) {
			pipelines = append(pipelines, topic)
		} else {
			users = append(users, topic)
		}
	}
	topics, omitted := matching(append(users, pipelines...), r.Query, (*api.Topic).GetName)
	return topics, omitted, err
}

type placed struct {
	// Leader is 0 until one is ready.
	Leader   int32   `json:"leader"`
	Replicas []int32 `json:"replicas"`
	InSync   []int32 `json:"inSync"`
}

func placementOf(p *api.Partition) placed {
	if len(p.GetInSync()) == 0 {
		return placed{Replicas: p.GetReplicas()}
	}
	return placed{p.GetLeader(), p.GetReplicas(), p.GetInSync()}
}

// Placement is the map of leaders and replicas.
type Placement struct {
	Topics  []placedTopic `json:"topics"`
	Omitted int           `json:"omitted"`
}

type placedTopic struct {
	Name       string   `json:"name"`
	Partitions []placed `json:"partitions"`
}

func (c *Console) Placement(ctx context.Context, r Request) (*Placement, error) {
	topics, omitted, err := c.matchingTopics(ctx, r)
	if err != nil {
		return nil, err
	}
	placement, mapped := &Placement{Omitted: omitted}, 0
	for i, topic := range topics {
		if mapped += len(topic.GetPartitions()); i > 0 && mapped > maxMapped {
			placement.Omitted++
			continue
		}
		row := placedTopic{Name: topic.GetName()}
		for _, p := range topic.GetPartitions() {
			row.Partitions = append(row.Partitions, placementOf(p))
		}
		placement.Topics = append(placement.Topics, row)
	}
	return placement, nil
}

// Topic is one topic in full.
type Topic struct {
	topicRow
	ID           string            `json:"id"`
	Config       map[string]string `json:"config"`
	Rows         []partitionRow    `json:"rows"`
	Readers      []groupRow        `json:"readers"`
	AppendedPlot []line            `json:"appendedPlot"`
}

type partitionRow struct {
	placed
	Epoch       exact    `json:"epoch"`
	Start       *exact   `json:"start"`
	End         *exact   `json:"end"`
	WatermarkMs *exact   `json:"watermarkMs"`
	Appended    *float64 `json:"appended"`
}

func (c *Console) Topic(ctx context.Context, r Request) (*Topic, error) {
	described, err := c.describe(ctx, &api.MetadataRequest{Topics: []string{r.Query.Get("name")}})
	if err != nil {
		return nil, err
	}
	topic := described.GetTopics()[0]
	sample := c.traffic.get(ctx).topics[topic.GetId()]
	t := &Topic{
		topicRow: summarize(topic, sample), ID: topic.GetId(), Config: topic.GetConfig(),
		Readers: c.groups.get(ctx).readersOf(topic.GetName()), AppendedPlot: []line{{topic.GetName(), sample.appended}},
	}
	for _, p := range topic.GetPartitions() {
		row := partitionRow{placed: placementOf(p), Epoch: exact(p.GetLeaderEpoch())}
		if s, ok := sample.partitions[p.GetPartition()]; ok {
			row.Start, row.End = known(s.offsets.GetStartOffset()), known(s.offsets.GetEndOffset())
			row.WatermarkMs, row.Appended = (*exact)(s.offsets.WatermarkMs), s.appended
		}
		t.Rows = append(t.Rows, row)
	}
	return t, nil
}
