package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/rawcall"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxImportOffsets = 2000

// offsetsByGroup returns the offsets in the partitions that are restored.
func (r *restore) offsetsByGroup() map[string][]*pb.OffsetChange {
	byGroup := map[string][]*pb.OffsetChange{}
	for _, offsets := range r.plan.offsets {
		for key, o := range offsets {
			if t := r.targets[key.partitionKey]; t != nil {
				o = &pb.OffsetChange{TopicId: t.topic.GetId(), Partition: key.partition, Offset: o.GetOffset(), Metadata: o.Metadata}
				// Only a commit outside a transaction can be past the cut, by a clock that was behind.
				o.Offset = min(o.GetOffset(), t.end)
				byGroup[key.group] = append(byGroup[key.group], o)
			}
		}
	}
	return byGroup
}

// checkGroups spares a topic's restore the records if its offsets would then be refused. The coordinators have the last word.
func (r *restore) checkGroups(ctx context.Context) error {
	if r.cfg.Topic == "" || !r.cfg.Groups {
		return nil
	}
	for _, group := range slices.Sorted(maps.Keys(r.offsetsByGroup())) {
		described, err := r.client.DescribeGroup(ctx, group)
		if err != nil && !errors.Is(err, client.ErrUnknownGroup) {
			return fmt.Errorf("group %q: %w", group, err)
		}
		if len(described.Members) > 0 {
			return failure(client.ErrGroupInUse, "group %q has members, so it cannot get its offsets in topic %q; stop them first", group, r.cfg.Topic)
		}
	}
	return nil
}

func (r *restore) importOffsets(ctx context.Context) error {
	byGroup := r.offsetsByGroup()
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(maxImports)
	for group, offsets := range byGroup {
		for some := range slices.Chunk(offsets, maxImportOffsets) {
			calls.Go(func() error {
				_, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.ImportOffsets, &pb.ImportOffsetsRequest{Group: group, Offsets: some, RequestId: rand.Uint64() | 1})
				return err
			})
		}
	}
	r.groups = len(byGroup)
	return calls.Wait()
}
