package metrics

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// groupsTimeout is half of what Prometheus allows a scrape by default.
	groupsTimeout      = 5 * time.Second
	maxGroupPartitions = 20_000
)

var (
	lag         = describe("group_lag_records", "Offsets from the group's to the end of the partition.", "group", "topic", "partition")
	ingestRate  = describe("group_ingest_records_per_second", "Records appended to the group's topics, over the last minute.", "group")
	processRate = describe("group_process_records_per_second", "Records committed by the group, over the last minute.", "group")
	rateRatio   = describe("group_rate_ratio", "The ingestion rate over the processing rate. Above 1 the group falls behind.", "group")
	catchUp     = describe("group_catch_up_seconds", "Time until the group has no lag, at these rates.", "group")
	overtaken   = describe("group_overtaken_seconds", "Time until retention removes a record that the group has not read, at these rates.", "group")
	lost        = describe("group_lost_records", "Records after the group's offsets that retention or a trim has removed.", "group")
	unreported  = describe("groups_unreported", "Groups of this broker that the scrape lacks in whole or in part.")
)

// collectGroups reports the groups that the node coordinates.
func collectGroups(ctx context.Context, s *Services, out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(ctx, groupsTimeout)
	defer cancel()
	described, missing := s.Lag.DescribeCoordinated(ctx, maxGroupPartitions)
	for _, group := range described {
		if collectLag(out, group) {
			collectPace(out, group.GetGroup(), group.GetPace())
			out <- gauge(lost, float64(lostBy(group)), group.GetGroup())
		} else {
			missing++ // a sum over some partitions would look like a change of pace
		}
	}
	out <- gauge(unreported, float64(missing))
}

func collectLag(out chan<- prometheus.Metric, group *api.DescribeGroupResponse) (complete bool) {
	complete = true
	for _, p := range group.GetPartitions() {
		if p.GetLag() < 0 {
			complete = false
			continue
		}
		out <- gauge(lag, float64(p.GetLag()), group.GetGroup(), p.GetTopic(), strconv.Itoa(int(p.GetPartition())))
	}
	return complete
}

func lostBy(group *api.DescribeGroupResponse) (records int64) {
	for _, p := range group.GetPartitions() {
		if p.GetCommitted() >= 0 {
			records += max(p.GetStartOffset()-p.GetCommitted(), 0)
		}
	}
	return records
}

func collectPace(out chan<- prometheus.Metric, group string, pace *api.GroupPace) {
	out <- gauge(ingestRate, pace.GetIngestRate(), group)
	out <- gauge(processRate, pace.GetProcessRate(), group)
	out <- gauge(rateRatio, pace.GetIngestRate()/pace.GetProcessRate(), group)
	out <- gauge(catchUp, orNever(pace.CatchUpSeconds), group)
	out <- gauge(overtaken, orNever(pace.OvertakenSeconds), group)
}

func orNever(seconds *float64) float64 {
	if seconds == nil {
		return math.Inf(1)
	}
	return *seconds
}
