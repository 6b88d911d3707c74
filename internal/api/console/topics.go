package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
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
	settings, _ := topicconfig.Resolve(topic.GetConfig(), topic.GetInherited()) // They were checked when they were set.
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

// Topic is one topic in full.
type Topic struct {
	topicRow
	// size is the sum of the partitions'. It is absent unless every one has answered.
	size
	Tiered       bool           `json:"tiered"`
	Settings     []setting      `json:"settings"`
	Holds        []hold         `json:"holds"`
	Rows         []partitionRow `json:"rows"`
	Readers      []groupRow     `json:"readers"`
	AppendedPlot []line         `json:"appendedPlot"`
}

// size is what is retained, in one replica and the object store together, and in each of them.
type size struct {
	Bytes       *exact `json:"bytes"`
	LocalBytes  *exact `json:"localBytes"`
	RemoteBytes *exact `json:"remoteBytes"`
}

func sizeOf(s *api.PartitionSize) size {
	if s == nil {
		return size{}
	}
	return size{known(s.GetTotalBytes()), known(s.GetLocalBytes()), known(s.GetRemoteBytes())}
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
	size
	Partition   int32    `json:"partition"`
	Epoch       exact    `json:"epoch"`
	Start       *exact   `json:"start"`
	Stable      *exact   `json:"stable"`
	End         *exact   `json:"end"`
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
	for _, entry := range topicconfig.Describe(topic.GetConfig(), topic.GetInherited()) {
		t.Settings = append(t.Settings, setting{entry.Key, entry.Value(), topic.GetConfig()[entry.Key] == ""})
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
	request := &api.ListOffsetsRequest{Topic: topic.GetName(), Sizes: true}
	for _, row := range t.Rows {
		if row.Leader != 0 {
			request.Partitions = append(request.Partitions, row.Partition)
		}
	}
	var listed *api.ListOffsetsResponse
	if len(request.GetPartitions()) > 0 {
		listed, _ = s.Reads.ListOffsets(ctx, request) // The page then has no sizes.
	}
	sum, answered := new(api.PartitionSize), 0
	for _, p := range listed.GetPartitions() {
		if part := p.GetSize(); part != nil {
			t.Rows[p.GetPartition()].size = sizeOf(part)
			sum.TotalBytes += part.GetTotalBytes()
			sum.LocalBytes += part.GetLocalBytes()
			sum.RemoteBytes += part.GetRemoteBytes()
			answered++
		}
	}
	if answered == len(t.Rows) {
		t.size = sizeOf(sum)
	}
	t.Tiered = topic.Settings.Tiers.Enabled || sum.GetRemoteBytes() > 0
}
