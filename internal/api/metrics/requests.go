package metrics

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/service"
	"github.com/millpond-log/millpond/internal/tally"
)

var (
	produceDuration = describe("produce_duration_seconds", "From a batch's arrival at its leader to its commit by a majority.")
	readDuration    = describe("read_duration_seconds", "Time to read a fetch's batches from one partition, without the wait for new ones.")
	syncDuration    = describe("fsync_duration_seconds", "Time to sync the entries appended to one replica.")
	commitDuration  = describe("offset_commit_duration_seconds", "Time for a coordinator to replicate a group's offsets.")
	endDuration     = describe("transaction_end_duration_seconds", "Time for a coordinator to replicate a transaction's outcome and write its markers.")
	timedOut        = describe("transaction_timeouts_total", "Transactions aborted for running past their timeout.")
	requestErrors   = describe("request_errors_total", "Requests that failed, whether or not the client then tried again.", "operation", "code")
)

// alarming codes are reported before they occur, so that an alert sees the first.
var alarming = []errcode.Code{errcode.Unavailable, errcode.OutcomeUnknown, errcode.DiskFull, errcode.DataDamaged}

func collectRequests(_ context.Context, s *service.Service, out chan<- prometheus.Metric) {
	counts := s.Host.Tally()
	out <- histogram(produceDuration, &counts.Produce)
	out <- histogram(readDuration, &counts.Read)
	out <- histogram(syncDuration, &counts.Sync)
	out <- histogram(commitDuration, &counts.Commit)
	out <- histogram(endDuration, &counts.EndTransaction)
	out <- counter(timedOut, &counts.TimedOutTransactions)
	collectErrors(out, "produce", &counts.ProduceErrors)
	collectErrors(out, "fetch", &counts.FetchErrors)
	collectErrors(out, "commit", &counts.CommitErrors)
	collectErrors(out, "transaction", &counts.TransactionErrors)
}

func collectErrors(out chan<- prometheus.Metric, operation string, errors *tally.Errors) {
	for i := range errors {
		if code := errcode.Code(i); errors[i].Load() > 0 || slices.Contains(alarming, code) {
			out <- counter(requestErrors, &errors[i], operation, strings.ToLower(strings.TrimPrefix(code.String(), "ERROR_CODE_")))
		}
	}
}
