package client

import (
	"testing"
	"time"
)

// holding returns a buffer whose next record has these times, in seconds since the epoch.
func holding(event, appended int64) *fetchBuffer {
	return &fetchBuffer{open: &openFetch{completedFetch: &completedFetch{}, head: &Record{EventTime: time.Unix(event, 0), AppendTime: time.Unix(appended, 0)}}}
}

func TestOldEventTimesOvertakeOnlyWhatWasAppendedAboutThen(t *testing.T) {
	live := holding(1000, 1000)
	if due, lastMs := earliest([]*fetchBuffer{live, holding(5, 1060), {}}, time.Second); due == live || lastMs != 1000_999 {
		t.Errorf("the earlier record does not go first, or may go on to %d ms", lastMs)
	}
	if due, _ := earliest([]*fetchBuffer{holding(5, 1061), live}, time.Second); due != live {
		t.Error("a record waits for one that was appended more than a minute later")
	}
	if _, lastMs := earliest([]*fetchBuffer{live, {}}, time.Second); lastMs != noLimit {
		t.Errorf("a partition that is alone is cut at %d ms", lastMs)
	}
}

func TestASlowPartitionIsAwaitedOnlyWhileItGains(t *testing.T) {
	due, slow, now := holding(1000, 1000), newFetchBuffer(nil), time.Unix(0, 0)
	waitAfter := func(d time.Duration, backlog int64) time.Duration {
		now = now.Add(d)
		slow.awaitedSince = time.Time{}
		slow.noteBacklog(backlog, now)
		return holdBack([]*fetchBuffer{due, slow}, due, time.Second, now)
	}
	for i, step := range []struct {
		backlog int64
		want    time.Duration
	}{{100, behindPatience}, {90, behindPatience}, {95, 0}, {80, behindPatience}, {0, 0}, {500, behindPatience}} {
		if got := waitAfter(gainPatience, step.backlog); got != step.want {
			t.Errorf("step %d, with a backlog of %d: the wait is %v, want %v", i, step.backlog, got, step.want)
		}
	}
	if got := holdBack([]*fetchBuffer{due, slow}, due, time.Second, now.Add(behindPatience)); got != 0 {
		t.Errorf("a partition that has stopped answering is awaited for %v more", got)
	}
}
