package cli

import (
	"math"
	"testing"
)

func TestBenchmarksCountWhatTheTopicHolds(t *testing.T) {
	s := newShell(t)
	s.run("bench produce t").exits(ExitFailure, "--create")
	s.run("bench produce t --create -p 2 --size 2000000").exits(ExitFailure, "too large")
	s.run("bench consume t").exits(ExitFailure, "bench produce")

	measure := func(line string) float64 {
		m := decoded[map[string]float64](s.run(line + " t --size 500 --json"))
		if m["p50_ms"] <= 0 || m["p99_ms"] < m["p50_ms"] || m["records_per_s"] <= 0 || math.Abs(m["mb_per_s"]/m["records_per_s"]-500/1e6) > 1e-9 {
			t.Errorf("%s: %v", line, m)
		}
		return m["records"]
	}
	written := measure("bench produce --duration 100ms") + measure("bench latency --duration 100ms")
	paced := measure("bench latency --duration 300ms --rate 100")
	if paced > 30 {
		t.Errorf("sent %v records when 30 were due", paced)
	}
	if read := measure("bench consume --duration 1m"); read != written+paced {
		t.Errorf("wrote %v records and read %v", written+paced, read)
	}
}

func TestAnInterruptedBenchmarkReportsWhatItMeasured(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	j := s.run("bench produce t --rate 100 --duration 1h")
	s.run("consume t -n 1").succeeds()
	close(j.interrupt)
	j.reports("records/s", "p99")
}

func TestATransactionalBenchmarkCountsWhatWasCommitted(t *testing.T) {
	s := newShell(t)
	full := decoded[measurement](s.run("bench produce t --create -p 2 --txn-interval 20ms --duration 200ms --json"))
	paced := decoded[measurement](s.run("bench produce t --txn-interval 50ms --rate 100 --duration 300ms --json"))
	if full.Transactions == 0 || paced.Transactions != (paced.Records+4)/5 {
		t.Errorf("at full speed: %+v; at 5 records in each interval: %+v", full, paced)
	}
	if read := decoded[measurement](s.run("bench consume t --duration 1m --json")); read.Records != full.Records+paced.Records {
		t.Errorf("committed %d records and read %d", full.Records+paced.Records, read.Records)
	}
}
