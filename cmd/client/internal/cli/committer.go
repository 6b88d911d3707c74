package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
)

// commitInterval bounds what a killed consumer prints again.
const commitInterval = 100 * time.Millisecond

// committer commits a group's offsets in the background, so that printing does
// not wait for a majority's disks.
type committer struct {
	client *client.Client
	group  string

	finishing chan struct{}
	result    chan error

	mu      sync.Mutex
	pending map[topicPartition]client.GroupOffset
}

type topicPartition struct {
	topic     string
	partition int32
}

// startCommitter calls onFailure when it gives up. The caller must call finish.
func startCommitter(ctx context.Context, c *client.Client, group string, onFailure func()) *committer {
	m := &committer{
		client: c, group: group, finishing: make(chan struct{}), result: make(chan error, 1),
		pending: map[topicPartition]client.GroupOffset{},
	}
	go func() {
		err := m.run(ctx)
		if err != nil {
			err = fmt.Errorf("group %q may see the last printed records again, because their commit failed: %w", group, err)
			onFailure()
		}
		m.result <- err
	}()
	return m
}

func (m *committer) note(offset client.GroupOffset) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pending[topicPartition{offset.Topic, offset.Partition}] = offset
}

// finish returns once every noted offset is committed.
func (m *committer) finish() error {
	close(m.finishing)
	return <-m.result
}

func (m *committer) run(ctx context.Context) error {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.finishing:
			return m.commit(ctx)
		case <-ticker.C:
			if err := m.commit(ctx); err != nil {
				return err
			}
		}
	}
}

func (m *committer) commit(ctx context.Context) error {
	m.mu.Lock()
	offsets := slices.Collect(maps.Values(m.pending))
	clear(m.pending)
	m.mu.Unlock()
	return m.client.CommitOffsets(ctx, m.group, offsets...)
}
