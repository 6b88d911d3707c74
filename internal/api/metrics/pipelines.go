package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

const maxPipelines = 1000

var (
	lateRecords         = describe("pipeline_late_records_total", "Records that a pipeline's windows lack because they came too late, since its last reset.", "pipeline")
	lastLate            = describe("pipeline_last_late_timestamp_seconds", "When a pipeline last wrote a record to its late topic.", "pipeline")
	skippedValues       = describe("pipeline_skipped_values_total", "Values that a pipeline's steps skipped, since its last reset.", "pipeline")
	evictedEntries      = describe("pipeline_evicted_entries_total", "Entries that the limit of a pipeline's state pushed out while they could be revised, since its last reset.", "pipeline")
	pipelinesUnreported = describe("pipelines_unreported", "Pipelines of this broker that the scrape lacks.")
)

// collectPipelines reports the pipelines whose checkpoints the node leads.
func collectPipelines(ctx context.Context, s *Services, out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(ctx, groupsTimeout)
	defer cancel()
	checkpoints, omitted := s.Reads.PipelineCheckpoints(ctx, maxPipelines)
	for name, c := range checkpoints {
		out <- sample(lateRecords, prometheus.CounterValue, float64(c.GetLateRecords()), name)
		out <- sample(skippedValues, prometheus.CounterValue, float64(c.GetSkipped()), name)
		out <- sample(evictedEntries, prometheus.CounterValue, float64(c.GetEvictedEntries()), name)
		if c.GetSetAsideMs() > 0 {
			out <- gauge(lastLate, float64(c.GetSetAsideMs())/1000, name)
		}
	}
	out <- gauge(pipelinesUnreported, omitted)
}
