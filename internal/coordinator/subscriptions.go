package coordinator

import (
	"context"
	"errors"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

// A coordinator's leader brings a group's subscriptions up to date before the group reads or
// commits, and before anyone is told its offsets. So no client finds an added partition without one.

const (
	// maxSubscribeAttempts is ample: a plan that loses a race nearly always finds its work done.
	maxSubscribeAttempts = 3
	// maxSweptSubscribers bounds one sweep. The next takes more.
	maxSweptSubscribers = 1000
)

// subscribe precedes a join or a commit. It asks the metadata leader only when there is something
// to record: by an old view, partitions that were there before the group would seem to come after it.
func (r *runtime) subscribe(ctx context.Context, group string, topics []string) error {
	plan := func(view *metadata.View) *statepb.Subscribe {
		return r.leader.Applied().PlanSubscribe(view, group, topics)
	}
	if plan(r.Metadata.View()) == nil {
		return nil
	}
	return r.commitPlan(ctx, plan)
}

// resume precedes a report of a group's offsets. The client may know of partitions that this node's view lacks.
func (r *runtime) resume(ctx context.Context, group string, asked []string) error {
	return r.commitPlan(ctx, func(view *metadata.View) *statepb.Subscribe {
		return r.leader.Applied().PlanResume(view, group, asked)
	})
}

func (r *runtime) commitPlan(ctx context.Context, plan func(*metadata.View) *statepb.Subscribe) error {
	view, err := r.Metadata.RecentView(ctx)
	if err != nil {
		return err
	}
	for range maxSubscribeAttempts {
		subscribe := plan(view)
		if subscribe == nil {
			return nil
		}
		if err = r.commitSubscribe(ctx, subscribe); !errors.Is(err, coordstate.ErrSubscriptionChanged) {
			break
		}
	}
	return err
}

func (r *runtime) commitSubscribe(ctx context.Context, subscribe *statepb.Subscribe) error {
	_, err := r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Subscribe{Subscribe: subscribe}})
	return err
}

// sweepSubscriptions gives groups that nobody asks about their offsets too, for backups and metrics.
func (r *runtime) sweepSubscriptions(ctx context.Context, view *metadata.View) {
	plans := r.leader.Applied().PlanSweep(view, maxSweptSubscribers)
	_ = forward.FanOut(len(plans), func(i int) error { return r.commitSubscribe(ctx, plans[i]) }) // the next sweep tries again
}

// subscribeMember precedes a Join, which another broker may have made from a later view than this one's.
func (r *runtime) subscribeMember(ctx context.Context, join *statepb.JoinGroup) error {
	var names []string
	for _, size := range join.GetTopics() {
		topic, err := r.Metadata.TopicByID(ctx, size.GetTopicId(), size.GetPartitions()-1)
		if err != nil {
			return err
		}
		names = append(names, topic.GetName())
	}
	return r.subscribe(ctx, join.GetGroup(), names)
}
