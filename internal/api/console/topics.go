package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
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
	h.Partitions++
	if len(p.GetInSync()) == 0 {
		h.Leaderless++
	} else if slices.ContainsFunc(p.GetReplicas(), func(id int32) bool { return !slices.Contains(p.GetInSync(), id) }) {
		h.Degraded++
	}
}

// trouble ranks a partition without a leader above any number that only lack a replica.
func (h health) trouble() float64 {
	return float64(h.Leaderless) + float64(h.Degraded)/float64(h.Partitions+1)
}

type topicRow struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	health
	Replicas       int   `json:"replicas"`
	Compacted      bool  `json:"compacted"`
	Paused         bool  `json:"paused"`
	RetentionMs    exact `json:"retentionMs"`
	RetentionBytes exact `json:"retentionBytes"`
	// Retained counts offsets. It is absent unless every partition has answered.
	Retained *exact   `json:"retained"`
	Appended *float64 `json:"appended"`
}

func summarize(topic *api.Topic, sample topicSample) topicRow {
	settings, _ := topicconfig.Parse(topic.GetConfig()) // They were checked when they were set.
	row := topicRow{
		Name: topic.GetName(), ID: topic.GetId(), Compacted: settings.Compact, Paused: settings.Paused, Appended: sample.appended.last(),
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

// Topics is the list of topics.
type Topics struct {
	Topics  []topicRow `json:"topics"`
	Omitted int        `json:"omitted"`
}

func (c *Console) Topics(ctx context.Context, r Request) (*Topics, error) {
	topics, err := matchingTopics(ctx, r)
	if err != nil {
		return nil, err
	}
	list, traffic := new(Topics), c.traffic.get(ctx)
	for _, topic := range topics {
		list.Topics = append(list.Topics, summarize(topic, traffic.topics[topic.GetId()]))
	}
	list.Topics, list.Omitted, err = firstRows(list.Topics, r.Query, "name", map[string]func(topicRow) float64{
		"state":    topicRow.trouble,
		"retained": func(t topicRow) float64 { return rank(t.Retained) },
		"appended": func(t topicRow) float64 { return rank(t.Appended) },
	})
	return list, err
}

// matchingTopics puts the pipelines' own topics last.
func matchingTopics(ctx context.Context, r Request) ([]*api.Topic, error) {
	described, err := r.service.Metadata.Describe(ctx, &api.MetadataRequest{AllTopics: true})
	var users, pipelines []*api.Topic
	for _, topic := range described.GetTopics() {
		if belongsToPipeline(topic.GetName()) {
			pipelines = append(pipelines, topic)
		} else {
			users = append(users, topic)
		}
	}
	return matching(append(users, pipelines...), r.Query, (*api.Topic).GetName), err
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
	topics, err := matchingTopics(ctx, r)
	if err != nil {
		return nil, err
	}
	// The topics in trouble come first, so that the limit never hides one behind those that are well.
	trouble := map[*api.Topic]float64{}
	for _, topic := range topics {
		trouble[topic] = summarize(topic, topicSample{}).trouble()
	}
	slices.SortStableFunc(topics, func(a, b *api.Topic) int { return cmp.Compare(trouble[b], trouble[a]) })
	placement, mapped := new(Placement), 0
	for i, topic := range topics {
		mapped += len(topic.GetPartitions())
		if i > 0 && mapped > maxMapped {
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
