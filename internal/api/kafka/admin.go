package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

const (
	minRequestTimeout = time.Second
	maxRequestTimeout = time.Minute
)

// requestTimeout bounds a client's timeout. Some send none, and still want the work done.
func requestTimeout(timeoutMs int32) time.Duration {
	if timeoutMs <= 0 {
		return maxRequestTimeout
	}
	return min(max(time.Duration(timeoutMs)*time.Millisecond, minRequestTimeout), maxRequestTimeout)
}

// adminError returns err for a request that no partition's leader answers. Clients keep
// their controller through any error but NOT_CONTROLLER, so that is what a broker says that sees no leader of the metadata.
func (c *call) adminError(err error) (code int16, message *string) {
	unavailable := kerr.RequestTimedOut
	if _, led := c.service.Metadata.Host.LeaderOf(metadata.GroupID); !led {
		unavailable = kerr.NotController
		c.dismiss = c.dismiss || errcode.CodeOf(err) == errcode.Unavailable
	}
	return errorCode(recode(err, unavailable, errcode.NotLeader, errcode.Unavailable)), errorMessage(err)
}

func checkTopicName(name string) error {
	return recode(metadata.CheckName(name), kerr.InvalidTopicException, errcode.Invalid)
}

// topicRef is a topic as a request gives it: by id (KIP-516), or else by name.
type topicRef struct {
	name string
	id   uuid.UUID
}

func newTopicRef(t kmsg.MetadataRequestTopic) topicRef {
	if name := orEmpty(t.Topic); name != "" {
		return topicRef{name: name}
	}
	return topicRef{id: t.TopicID}
}

// find returns the topic if the caller may see it.
func (r topicRef) find(ctx context.Context, c *call, catalog *cluster.Catalog) (*metadata.Topic, error) {
	if r.id != uuid.Nil {
		topic, err := topicWithID(ctx, c, catalog, r.id)
		if err != nil {
			return nil, err
		}
		return topic, withoutName(c.checkTopic(access.Describe, topic.GetName()), r.id)
	}
	if err := c.checkTopic(access.Describe, r.name); err != nil {
		return nil, err
	}
	if err := checkTopicName(r.name); err != nil {
		return nil, err
	}
	return catalog.Find(ctx, r.name, 0)
}

// withoutName rewords the refusal of a topic whose name the client did not give, and may not learn.
func withoutName(err error, id uuid.UUID) error {
	switch {
	case err == nil:
		return nil
	case errcode.CodeOf(err) == errcode.Unavailable:
		return errcode.New(errcode.Unavailable, "this broker cannot confirm its users and ACLs at the moment")
	}
	return refuse(kerr.TopicAuthorizationFailed, "this user may not see the topic with id %s", id)
}

// recentTopic is for a change that depends on what the topic has now.
func (c *call) recentTopic(ctx context.Context, name string) (*metadata.Topic, error) {
	catalog, err := c.service.Metadata.RecentCatalog(ctx)
	if err != nil {
		return nil, err
	}
	return catalog.Find(ctx, name, 0)
}

// distinct keeps the first item with each key, so that a small request cannot ask for a large answer many times over.
func distinct[Item any, Key comparable](items []Item, key func(Item) Key) []Item {
	seen := map[Key]bool{}
	return slices.DeleteFunc(items, func(item Item) bool {
		repeated := seen[key(item)]
		seen[key(item)] = true
		return repeated
	})
}

// repeats refuses whatever a request names more than once, since it is unclear which entry should count.
type repeats[Key comparable] map[Key]int

func findRepeats[Item any, Key comparable](items []Item, key func(Item) Key) repeats[Key] {
	counts := repeats[Key]{}
	for _, item := range items {
		counts[key(item)]++
	}
	return counts
}

func (r repeats[Key]) check(key Key) error {
	if r[key] > 1 {
		return refuse(kerr.InvalidRequest, "the request names it %d times", r[key])
	}
	return nil
}
