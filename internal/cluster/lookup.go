package cluster

import (
	"cmp"
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
)

// Topic finds a topic by name and, if one is given, id. It asks the metadata
// leader before it calls one unknown, since this node's view may be behind.
func (s *Metadata) Topic(ctx context.Context, name, id string, partition int32) (*metadata.Topic, error) {
	if topic, err := s.View().Find(name, id, partition); err == nil {
		return topic, nil
	}
	if err := metadata.CheckName(name); err != nil {
		return nil, err
	}
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	return view.Find(name, id, partition)
}

// TopicByID asks the metadata leader before it calls a topic unknown.
func (s *Metadata) TopicByID(ctx context.Context, id string, partition int32) (*metadata.Topic, error) {
	return s.Catalog().find(ctx, func(view *metadata.View) (*metadata.Topic, error) {
		if topic := view.TopicByID(id); topic != nil && partition >= 0 && int(partition) < len(topic.GetPartitions()) {
			return topic, nil
		}
		return nil, errcode.New(errcode.UnknownTopic, "no topic with id %.40q has a partition %d", id, partition)
	})
}

// StagedTopic is TopicByID for a topic that must be in the middle of its restore.
func (s *Metadata) StagedTopic(ctx context.Context, id string, partition int32) (*metadata.Topic, error) {
	topic, err := s.TopicByID(ctx, id, partition)
	if err == nil && !topic.Staged() {
		return nil, errcode.New(errcode.Invalid, "topic %q is not being restored", topic.GetName())
	}
	return topic, err
}

// FindAll returns a topic or an error for each partition. It asks the metadata leader at most once.
func (s *Metadata) FindAll(ctx context.Context, partitions []metadata.TopicPartition) ([]*metadata.Topic, []error) {
	catalog, topics, errs := s.Catalog(), make([]*metadata.Topic, len(partitions)), make([]error, len(partitions))
	for i, p := range partitions {
		topics[i], errs[i] = catalog.Find(ctx, p.Topic, p.Partition)
	}
	return topics, errs
}

// Catalog finds the topics of one request. It asks the metadata leader before it
// calls a topic unknown, but only once, however many the request names.
type Catalog struct {
	source  *Metadata
	view    *metadata.View
	synced  bool
	syncErr error
}

// Catalog starts from this node's view.
func (s *Metadata) Catalog() *Catalog { return &Catalog{source: s, view: s.View()} }

// RecentCatalog holds every acknowledged change, unless the metadata group is slow to say so.
func (s *Metadata) RecentCatalog(ctx context.Context) (*Catalog, error) {
	view, err := s.RecentView(ctx)
	return &Catalog{source: s, view: view}, err
}

func (c *Catalog) find(ctx context.Context, in func(*metadata.View) (*metadata.Topic, error)) (*metadata.Topic, error) {
	if topic, err := in(c.view); err == nil {
		return topic, nil
	}
	if !c.synced {
		view, err := c.source.Sync(ctx)
		c.view, c.synced, c.syncErr = cmp.Or(view, c.view), true, err
	}
	if c.syncErr != nil {
		return nil, c.syncErr
	}
	return in(c.view)
}

// Find returns the topic with a name, if it has the partition.
func (c *Catalog) Find(ctx context.Context, name string, partition int32) (*metadata.Topic, error) {
	return c.find(ctx, func(view *metadata.View) (*metadata.Topic, error) { return view.Find(name, "", partition) })
}

// FindByID returns the topic with an id.
func (c *Catalog) FindByID(ctx context.Context, id string) (*metadata.Topic, error) {
	return c.find(ctx, func(view *metadata.View) (*metadata.Topic, error) {
		if topic := view.TopicByID(id); topic != nil {
			return topic, nil
		}
		return nil, errcode.New(errcode.UnknownTopic, "there is no topic with id %s", id)
	})
}

// Topics returns every topic, by name.
func (c *Catalog) Topics() []*metadata.Topic { return c.view.Topics() }
