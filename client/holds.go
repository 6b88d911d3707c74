package client

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// HoldState says whether a hold still keeps its topic.
type HoldState string

// The states of a hold.
const (
	HoldInForce  HoldState = "in_force"
	HoldRunOut   HoldState = "run_out"
	HoldReleased HoldState = "released"
)

// Hold is the record of a hold, which outlives both the hold and its topic.
type Hold struct {
	Name           string
	Topic, TopicID string
	// State is as of the call, by a broker's clock.
	State HoldState
	// Until is zero for a hold that lasts until it is released.
	Until time.Time
	// PlacedBy is who had logged in, if anyone; what the caller said of itself; and the address that it called from.
	PlacedBy string
	Placed   time.Time
	// ReleasedBy and Released are zero unless the hold was released.
	ReleasedBy string
	Released   time.Time
}

// HoldSpec describes a hold to place.
type HoldSpec struct {
	// Name may be shared by holds on several topics, which can then be released together.
	Name  string
	Topic string
	// Until, unless it is zero, is when the hold ends by itself.
	Until time.Time
	// By says who asks, for the record. It defaults to user@host.
	By string
}

// HoldRelease describes the holds to release.
type HoldRelease struct {
	Name string
	// Topic, unless it is empty, leaves the holds of this name on other topics in force.
	Topic string
	// By is as in [HoldSpec].
	By string
}

// AddHold stops retention, trims, compaction and deletion in a topic. It returns
// nil only once every partition has committed the hold, and waits for one that has no leader.
//
// After [ErrOutcomeUnknown] the hold may be in force in only some partitions: call it
// again. That is harmless with the same end, and extends the hold with a later one.
func (c *Client) AddHold(ctx context.Context, spec HoldSpec) (Hold, error) {
	req := &pb.AddHoldRequest{Name: spec.Name, Topic: spec.Topic, By: orThisUser(spec.By), RequestId: newRequestID()}
	if !spec.Until.IsZero() {
		// On the wire, 0 means no end.
		if req.UntilMs = spec.Until.UnixMilli(); req.UntilMs <= 0 {
			return Hold{}, invalid("the hold would end at %s, which has passed", spec.Until.UTC().Format(time.RFC3339))
		}
	}
	resp, err := call(ctx, c, writing, pb.BrokerServiceClient.AddHold, req)
	if err != nil {
		return Hold{}, err
	}
	return holdFrom(resp.GetHold(), 0), nil
}

// ReleaseHold ends the holds of a name, and returns them. Retention and compaction resume at
// once where no other hold is left. The error is [ErrUnknownHold] if none is in force.
func (c *Client) ReleaseHold(ctx context.Context, release HoldRelease) ([]Hold, error) {
	resp, err := call(ctx, c, writing, pb.BrokerServiceClient.ReleaseHold, &pb.ReleaseHoldRequest{
		Name: release.Name, Topic: release.Topic, By: orThisUser(release.By), RequestId: newRequestID(),
	})
	return holdsFrom(resp.GetHolds(), 0), err
}

// ListHolds returns every hold that was ever placed, oldest first.
func (c *Client) ListHolds(ctx context.Context) ([]Hold, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListHolds, &pb.ListHoldsRequest{})
	return holdsFrom(resp.GetHolds(), resp.GetTimeMs()), err
}

func orThisUser(by string) string {
	if by != "" {
		return by
	}
	name := os.Getenv("USER")
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the broker adds the address in any case
	return cmp.Or(name, "unknown") + "@" + cmp.Or(host, "unknown")
}

func holdsFrom(records []*pb.Hold, nowMs int64) (holds []Hold) {
	for _, h := range records {
		holds = append(holds, holdFrom(h, nowMs))
	}
	return holds
}

func holdFrom(h *pb.Hold, nowMs int64) Hold {
	hold := Hold{
		Name: h.GetName(), Topic: h.GetTopic(), TopicID: h.GetTopicId(), State: HoldInForce,
		PlacedBy: h.GetPlacedBy(), Placed: time.UnixMilli(h.GetPlacedMs()).UTC(),
	}
	if h.GetUntilMs() != 0 {
		hold.Until = time.UnixMilli(h.GetUntilMs()).UTC()
		if nowMs >= h.GetUntilMs() {
			hold.State = HoldRunOut
		}
	}
	if h.GetReleasedMs() != 0 {
		hold.State, hold.ReleasedBy, hold.Released = HoldReleased, h.GetReleasedBy(), time.UnixMilli(h.GetReleasedMs()).UTC()
	}
	return hold
}
