package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	storeFailing   = describe("store_failing", "1 while the broker cannot store or delete objects for the partitions that it leads.")
	storeContested = describe("store_contested", "1 while a copy of the cluster keeps the broker from deleting objects.")
	storeBacklog   = describe("store_backlog_bytes", "Batches of tiered topics that the object store lacks.")
	storeBehind    = describe("store_behind_seconds", "The longest that a partition has had an upload due without a break.")
	storeDamaged   = describe("store_damaged_ranges", "Ranges of offsets whose objects are missing or damaged.")
	storeBytes     = describe("store_bytes_total", "Bytes of objects that were stored, read for clients, or scrubbed.", "use")
	storeFailures  = describe("store_failures_total", "Attempts to store or delete objects that failed.")
)

// collectStore reports nothing on a node that has no object store, and needs none.
func collectStore(ctx context.Context, s *Services, out chan<- prometheus.Metric) {
	report, counts := s.Tiers.Report(ctx), s.Metadata.Host.Counters()
	if s.Tiers.Store == nil && !report.GetNeeded() {
		return
	}
	isSet := func(cause string) int { return min(len(cause), 1) }
	out <- gauge(storeFailing, isSet(report.GetFailure()))
	out <- gauge(storeContested, isSet(report.GetContested()))
	out <- gauge(storeBacklog, report.GetBacklogBytes())
	out <- gauge(storeBehind, float64(report.GetBehindMs())/1000)
	out <- gauge(storeDamaged, int(report.GetDamagedRanges()))
	out <- counter(storeBytes, &counts.StoredBytes, "stored")
	out <- counter(storeBytes, &counts.ScrubbedStoreBytes, "scrubbed")
	if s.Tiers.Reader != nil {
		out <- counter(storeBytes, &s.Tiers.Reader.FetchedBytes, "read")
	}
	out <- counter(storeFailures, &counts.StoreFailures)
}
