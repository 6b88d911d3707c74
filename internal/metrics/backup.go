package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	restorable = describe("backup_restorable_timestamp_seconds", "The newest time as of which a backup can restore the cluster.")
	backupAge  = describe("backup_age_seconds", "How long ago that was: what a restore would lose now.")
)

// backup reports nothing until some backup has.
type backup struct {
	ctx    context.Context
	source Source
}

func (backup) Describe(out chan<- *prometheus.Desc) {
	out <- restorable
	out <- backupAge
}

func (b backup) Collect(out chan<- prometheus.Metric) {
	service, err := b.source()
	if err != nil {
		return
	}
	if state, err := service.Backup(b.ctx); err == nil && state.RestorableMs > 0 {
		out <- gauge(restorable, float64(state.RestorableMs)/1000)
		out <- gauge(backupAge, float64(max(state.NowMs-state.RestorableMs, 0))/1000)
	}
}
