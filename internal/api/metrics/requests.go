package metrics

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
)

var (
	timedOut      = describe("transaction_timeouts_total", "Transactions aborted for running past their timeout.")
	requestErrors = describe("request_errors_total", "Requests that failed, whether or not the client then tried again.", "operation", "code")
)

// alarming codes are reported before they occur, so that an alert sees the first.
var alarming = []errcode.Code{errcode.Unavailable, errcode.OutcomeUnknown, errcode.DiskFull, errcode.DataDamaged}

func collectRequests(_ context.Context, s *Services, out chan<- prometheus.Metric) {
	counts := s.Metadata.Host.Counters()
	out <- counts.Produce
	out <- counts.Read
	out <- counts.Sync
	out <- counts.Commit
	out <- counts.EndTransaction
	out <- counter(timedOut, &counts.TimedOutTransactions)
	collectErrors(out, "produce", &counts.ProduceErrors)
	collectErrors(out, "fetch", &counts.FetchErrors)
	collectErrors(out, "commit", &counts.CommitErrors)
	collectErrors(out, "transaction", &counts.TransactionErrors)
}

func collectErrors(out chan<- prometheus.Metric, operation string, errors *counters.Errors) {
	for i := range errors {
		if code := errcode.Code(i); errors[i].Load() > 0 || slices.Contains(alarming, code) {
			out <- counter(requestErrors, &errors[i], operation, strings.ToLower(strings.TrimPrefix(code.String(), "ERROR_CODE_")))
		}
	}
}
