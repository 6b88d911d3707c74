package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	restorable = describe("backup_restorable_timestamp_seconds", "The newest time as of which a backup can restore the cluster.")
	backupAge  = describe("backup_age_seconds", "How long ago that was: what a restore would lose now.")
)

// collectBackup reports nothing until some backup has.
func collectBackup(ctx context.Context, s *Services, out chan<- prometheus.Metric) {
	if !s.OffsetBackups.BackupKnown() {
		return
	}
	if state, err := s.OffsetBackups.BackupProgress(ctx); err == nil && state.RestorableMs > 0 {
		out <- gauge(restorable, float64(state.RestorableMs)/1000)
		out <- gauge(backupAge, float64(max(state.NowMs-state.RestorableMs, 0))/1000)
	}
}
