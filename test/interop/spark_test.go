//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// One test has the kills and the trims, because each start of Spark costs many seconds.
func TestSparkEqualsABatchThroughKillsAndFailsOnlyWhenATrimLosesData(t *testing.T) {
	s := newShops(t)
	checkpoint := tempDir(t)
	s.trade(8)
	job := s.submit(checkpoint)
	s.awaitTotals(job)

	t.Log("the job outlives a failover")
	s.tradeUntilInBatch(job, checkpoint)
	killed := s.killLeader("orders", 0)
	job.Resume()
	s.trade(2)
	s.awaitTotals(job)
	s.revive(killed)

	t.Log("the job and a broker die in the middle of a batch, and only the job comes back")
	s.tradeUntilInBatch(job, checkpoint)
	job.Kill()
	s.killLeader("revenue", 0)
	s.trade(8) // Enough to close every minute that was open in the checkpoint.
	job = s.submit(checkpoint)
	s.awaitTotals(job)

	t.Log("a trim of what the job has read is harmless")
	s.trim(0, 10)
	s.trade(2)
	s.awaitTotals(job)

	t.Log("a trim of what it has not read ends it")
	job.Pause()
	s.trade(1) // A fetch that was already waiting may get these.
	s.trade(1)
	s.trim(0, len(s.orders[0]))
	job.Resume()
	if err := job.Wait(s.context()); err == nil || !strings.Contains(job.stdout.String(), "Some data may have been lost") {
		t.Fatalf("the job ended with %v, want Spark's error for lost data; its stdout:\n%s", err, &job.stdout)
	}
}

func TestSparkStartsEachPartitionAtItsFirstRecordFromATimestamp(t *testing.T) {
	s := newShops(t)
	s.trade(2)
	s.partitions-- // The last partition will have nothing from the timestamp on.
	s.trade(12)
	// An order's own time, since the bound is inclusive, from the middle of the batches.
	since := s.orders[0][len(s.orders[0])/2].time

	s.submit(tempDir(t), "--since", since.Format(time.RFC3339Nano), "--stop-at-end").finish(t)

	want := s.batchTotals(since)
	if len(want) == 0 {
		t.Fatal("no minute after the timestamp has closed")
	}
	wantLines(t, "the totals", s.streamedTotals(), want)
}

// submit starts examples/spark.
func (s *shops) submit(checkpoint string, args ...string) *child {
	s.t.Helper()
	return spark(s.t, "../../examples/spark/revenue.py", append([]string{"--brokers", s.bootstrap, "--checkpoint", checkpoint}, args...)...)
}

// spark starts a job. The child is the JVM, and the Python driver ends with it.
func spark(t *testing.T, script string, args ...string) *child {
	t.Helper()
	jars, err := filepath.Glob(filepath.Join(installed(t, "connector"), "*.jar"))
	testkit.Must(t, err)
	scratch := tempDir(t)
	cmd := exec.Command(installed(t, "venv/bin/spark-submit"), append([]string{
		"--master", "local[2]", "--jars", strings.Join(jars, ","),
		"--driver-java-options", "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Djava.io.tmpdir=" + scratch,
		"--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=2", "--conf", "spark.log.level=WARN",
		script,
	}, args...)...)
	interpreter := installed(t, "venv/bin/python")
	cmd.Env = append(os.Environ(), "PYSPARK_PYTHON="+interpreter, "PYSPARK_DRIVER_PYTHON="+interpreter,
		"SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1")
	// Given a SPARK_HOME, spark-submit would run that Spark and not the pinned one.
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "SPARK_HOME=") })
	job := spawn(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("stdout of Spark, where Python's errors go:\n%.4000s", &job.stdout)
		}
	})
	return job
}

// tradeUntilInBatch leaves the job paused in a micro-batch that it has planned and not committed.
func (s *shops) tradeUntilInBatch(job *child, checkpoint string) {
	s.t.Helper()
	s.trade(1)
	job.await(s.t, "an unfinished micro-batch", func() error {
		s.trade(0)
		job.Pause()
		if lastBatch(s.t, checkpoint, "offsets") > lastBatch(s.t, checkpoint, "commits") {
			return nil
		}
		job.Resume()
		return errors.New("every batch is committed")
	})
}

// lastBatch returns the highest number in one of a checkpoint's logs, which have a file for each micro-batch.
func lastBatch(t *testing.T, checkpoint, log string) int {
	t.Helper()
	files, err := os.ReadDir(filepath.Join(checkpoint, log))
	testkit.Must(t, err)
	last := -1
	for _, file := range files {
		if n, err := strconv.Atoi(file.Name()); err == nil {
			last = max(last, n)
		}
	}
	return last
}

// awaitTotals waits until the job has written the minutes that are closed. A wrong total is final, so it fails at once.
func (s *shops) awaitTotals(job *child) {
	s.t.Helper()
	want := s.batchTotals(time.Time{})
	job.await(s.t, "the totals of the closed minutes", func() error {
		got := s.streamedTotals()
		for _, line := range got {
			if !slices.Contains(want, line) {
				s.t.Fatalf("the job wrote %s, which is not among\n%s", line, strings.Join(want, "\n"))
			}
		}
		if len(got) < len(want) {
			return fmt.Errorf("it has written %d of %d", len(got), len(want))
		}
		return nil
	})
}
