package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// This file is how Run tells a bad record from an outage when the handler's error does not say.
//
// No count of retries can, since an outage may be longer. What differs is the fate of other
// records. So a record becomes a dead letter only if it fails straight after another, the canary,
// has succeeded. A canary's turn is a trial: nothing of it is committed, and its writes to the
// transaction are aborted. It is of the same topic, since another may need other services.
//
// A record that the handler ignores succeeds in any outage. So if the suspect failed in a call of a service,
// a canary counts only if it makes one too: see serviceCalls. To bound the wait for a bad record, any canary
// counts after ProcessingTimeout, unless another record has failed in a call as well.
//
// The canary is, by preference:
//
//  1. The last record that succeeded with a call, if that is known, or else the last that succeeded. To
//     repeat it is what a crash could do as well. Its failure shows an outage. So the others are then asked
//     only after ProcessingTimeout, in case it is the repetition that fails.
//  2. The next record of another partition, which disturbs no order either.
//  3. A later record of the same partition. That is out of order if the suspect then succeeds, so
//     it is the last resort: without it, a bad record at the start of a run would never be passed.

const (
	// maxBatchesRead is how many batches one try may read in search of canaries.
	maxBatchesRead = 16
	// earlyLookAheads is how many later records are tried before the client's Timeout has passed. If
	// they all fail it is most likely an outage, whose end should find the suspect's turn and not theirs.
	earlyLookAheads = 4
)

var (
	errTrialOver = errors.New("the batch was only a trial")
	// errStartOver makes Run put down what it holds, and read again from the last commit.
	errStartOver = errors.New("the member's partitions have changed")
)

// canarySearch looks for a canary against one record.
type canarySearch struct {
	*runner
	suspect           Batch
	began             time.Time
	tries, lookAheads int
	// distance is how many records after the suspect the last canary from its partition was.
	distance int
	// otherCallFailed says that a canary has failed in a call of a service.
	otherCallFailed bool
}

// try reports whether the handler has just succeeded with some other record. It calls it three times at most.
func (s *canarySearch) try(ctx context.Context, suspectCalled, mayReorder bool) (bool, error) {
	s.tries++
	shows := func() bool {
		return s.lastCalled || !suspectCalled || (!s.otherCallFailed && time.Since(s.began) >= s.cfg.ProcessingTimeout)
	}
	passes := func(b Batch) bool { return s.trial(ctx, b) && shows() }
	last, repeatable := s.lastGood[s.suspect.Topic]
	repeatable = repeatable && last.owned.Err() == nil
	if repeatable && s.trial(ctx, last.Batch) {
		if shows() {
			return true, nil
		}
		repeatable = false // the handler ignores it
	}
	if err := s.readOn(ctx); err != nil {
		return false, err
	}
	if repeatable && time.Since(s.began) < s.cfg.ProcessingTimeout {
		return false, nil
	}
	// Once the better canaries have failed for long, they may be bad records too.
	desperate := time.Since(s.began) >= s.group.client.timeout
	others, strangers := s.nextOfOtherPartitions()
	var later Batch
	if mayReorder && (desperate || (!repeatable && len(others) == 0 && s.lookAheads < earlyLookAheads)) {
		later = s.laterRecord()
		if desperate && !repeatable && len(others) == 0 && later.assignment == nil {
			others = strangers
		}
	}
	if len(others) > 0 && passes(others[s.tries%len(others)]) {
		return true, nil
	}
	if later.assignment == nil {
		return false, nil
	}
	s.lookAheads++
	return passes(later), nil
}

// readOn takes more batches in hand, within the memory of one round.
func (s *canarySearch) readOn(ctx context.Context) error {
	heldBytes := 0
	for _, t := range s.tasks {
		if err := context.Cause(t.owned); err != nil {
			return err
		}
		heldBytes += t.memoryBytes()
	}
	for i := 0; i < maxBatchesRead && heldBytes < roundBytes; i++ {
		b, ok := s.group.reader.ready(ctx)
		if !ok {
			break
		}
		s.tasks = append(s.tasks, task{Batch: b, sharesCommit: true})
		heldBytes += b.memoryBytes()
	}
	if s.group.reader.needsTurn() {
		return errStartOver
	}
	return nil
}

// nextOfOtherPartitions returns the first record in hand of each, for the suspect's topic and for the rest.
func (s *canarySearch) nextOfOtherPartitions() (sameTopic, otherTopics []Batch) {
	seen := map[*assignment]bool{s.suspect.assignment: true}
	for _, t := range s.tasks {
		if seen[t.assignment] {
			continue
		}
		seen[t.assignment] = true
		if first, _ := t.Split(1); t.Topic == s.suspect.Topic {
			sameTopic = append(sameTopic, first)
		} else {
			otherTopics = append(otherTopics, first)
		}
	}
	return sameTopic, otherTopics
}

// laterRecord returns a record that follows the suspect, or the zero Batch. Each is twice as
// far on as the last, to get past a run of bad ones. After the furthest in hand it starts again.
func (s *canarySearch) laterRecord() (later Batch) {
	s.distance = max(2*s.distance, 1)
	left := s.distance
	for _, t := range s.tasks {
		if t.assignment != s.suspect.assignment {
			continue
		}
		_, rest := t.Split(min(left, len(t.Records)) - 1)
		later, _ = rest.Split(1)
		left -= len(t.Records)
		if left <= 0 {
			return later
		}
	}
	s.distance = 0
	return later
}

// trial reports whether the handler succeeds with b.
func (s *canarySearch) trial(ctx context.Context, b Batch) (succeeded bool) {
	handle := func(tx *Txn) error {
		err := s.handle(ctx, b, tx)
		if failed, ok := errors.AsType[*handlerError](err); ok && failed.called {
			s.otherCallFailed = true
		}
		succeeded = err == nil
		return errTrialOver
	}
	if s.cfg.Guarantee == ExactlyOnce {
		_ = s.producer.Transact(s.finishing, handle) // the next attempt meets whatever is wrong with the cluster
	} else {
		_ = handle(nil)
	}
	return succeeded
}

// goodRecord is one record that the handler has finished.
type goodRecord struct {
	Batch
	// called says that it is known to have called a service.
	called bool
}

// noteSuccess chooses a topic's canary. The handler finished b, which is either all that it was given or what preceded a failure.
func (r *runner) noteSuccess(b Batch, calls *serviceCalls, whole bool) {
	if calls == nil || len(b.Records) == 0 {
		return
	}
	b.txn, b.calls = nil, nil
	r.lastCalled = calls.count() > 0
	i, known := slices.BinarySearchFunc(b.Records, calls.lastCaller.Load(), func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !known {
		// Without Each, a call before a failure may be any record's. With it, it is the suspect's.
		mayHaveCalled := r.lastCalled && (whole || !calls.usedEach.Load())
		if old := r.lastGood[b.Topic]; old.called && old.owned.Err() == nil && !mayHaveCalled {
			return
		}
		i, known = len(b.Records)-1, whole && r.lastCalled && len(b.Records) == 1
	}
	_, rest := b.Split(i)
	good, _ := rest.Split(1)
	r.lastGood[b.Topic] = goodRecord{good, known}
}
