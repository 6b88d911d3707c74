//go:build interop

package interop

import "testing"

func TestConfluentKafkaTransformsExactlyOnceThroughRebalancesAndALeaderKill(t *testing.T) {
	f := newFixture(t)
	f.createTopic("input", 4)
	f.createTopic("output", 2)
	values := numbered("value-%02d", 0, 60)

	first := spawn(t, python(t, "python/transform.py", f.bootstrap, "first"))
	first.awaitOutput(t, "assigned 4")
	f.produceValues("input", values[:20])
	second := spawn(t, python(t, "python/transform.py", f.bootstrap, "second"))
	first.awaitOutput(t, "assigned 2")
	second.awaitOutput(t, "assigned 2")

	f.produceValues("input", values[20:40])
	f.awaitCommitted(second, "transform", "input", 25)
	f.killLeader("output", 0)
	f.awaitCommitted(second, "transform", "input", 40)

	f.produceValues("input", values[40:])
	first.stop(t)
	f.awaitCommitted(second, "transform", "input", len(values))
	second.stop(t)

	wantLines(t, "read over gRPC", sorted(f.readValues("output")), numbered("VALUE-%02d", 0, len(values)))
	all := lines(run(t, f.kcat("-C", "-t", "output", "-e", "-X", "isolation.level=read_uncommitted")))
	if len(all) <= len(values) {
		t.Errorf("the log has %d records, so none was aborted", len(all))
	}
}

func TestConfluentKafkaProducerIsFencedByItsSuccessor(t *testing.T) {
	f := newFixture(t)
	f.createTopic("contested", 1)
	wantLines(t, "the first producer's error", lines(run(t, python(t, "python/fence.py", f.bootstrap, "contested"))), []string{"_FENCED"})
	wantLines(t, "read over gRPC", f.readValues("contested"), []string{"successor"})
}

func TestPythonClientGeneratedFromProtoWorksOverGRPC(t *testing.T) {
	f := newFixture(t)
	wantLines(t, "the script's output", lines(run(t, python(t, "python/generated_client.py", f.Addr(2)))), []string{
		"produced at 0, duplicate False",
		"produced at 0, duplicate True",
		"fetched plain at 0",
		"fetched committed at 3",
		"ERROR_CODE_OFFSET_OUT_OF_RANGE, the end is 5",
	})
	wantLines(t, "read by kcat", lines(run(t, f.kcat("-C", "-t", "generated", "-e", "-f", kcatFormat))),
		[]string{"1000 k plain from=python", "2000 k committed "})
	if got := f.committed("python", "generated"); got != 5 {
		t.Errorf("the group is at offset %d, want 5", got)
	}
}
