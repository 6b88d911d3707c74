package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Catalog finds the topics of one request. It asks the metadata leader before it
// calls a topic unknown, but only once, however many the request names.
type Catalog struct {
	service *Service
	view    *metadata.View
	synced  bool
	syncErr error
}

// Catalog starts from this node's view.
func (s *Service) Catalog() *Catalog { return &Catalog{service: s, view: s.Metadata.View()} }

// RecentCatalog holds every acknowledged change, unless the metadata group is slow to say so.
func (s *Service) RecentCatalog(ctx context.Context) (*Catalog, error) {
	view, err := s.recentView(ctx)
	return &Catalog{service: s, view: view}, err
}

func (c *Catalog) sync(ctx context.Context) error {
	if !c.synced {
		var view *metadata.View
		if view, c.syncErr = c.service.Sync(ctx); c.syncErr == nil {
			c.view = view
		}
		c.synced = true
	}
	return c.syncErr
}

// Find returns the topic with a name, if it has the partition.
func (c *Catalog) Find(ctx context.Context, name string, partition int32) (*metadata.Topic, error) {
	if topic, err := findTopic(c.view, name, "", partition); err == nil {
		return topic, nil
	}
	if err := c.sync(ctx); err != nil {
		return nil, err
	}
	return findTopic(c.view, name, "", partition)
}

// FindByID returns the topic with an id.
func (c *Catalog) FindByID(ctx context.Context, id string) (*metadata.Topic, error) {
	if c.view.TopicByID(id) == nil {
		if err := c.sync(ctx); err != nil {
			return nil, err
		}
	}
	if topic := c.view.TopicByID(id); topic != nil {
		return topic, nil
	}
	return nil, errcode.New(errcode.UnknownTopic, "there is no topic with id %s", id)
}

// Topics returns every topic, by name.
func (c *Catalog) Topics() []*metadata.Topic { return c.view.Topics() }

// Brokers describes the cluster's brokers.
func (c *Catalog) Brokers() []*api.Broker { return c.service.describeBrokers(c.view) }

// Describe adds to a topic who leads its partitions.
func (c *Catalog) Describe(topic *metadata.Topic) *api.Topic { return c.service.describeTopic(topic) }
