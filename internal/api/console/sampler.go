package console

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// watchFor is how long sampling goes on after the last request. Until the first, it costs nothing.
	watchFor = 15 * time.Minute
	// A round takes minInterval, or longer if that keeps it to a thousand questions a second.
	minInterval = 2 * time.Second
	perQuestion = time.Millisecond
	// askTimeout is for one topic, group or pipeline, so that a missing leader holds up little else.
	askTimeout   = 2500 * time.Millisecond
	roundTimeout = 20 * time.Second
	maxAsking    = 8
	// firstWait is how long a request waits for the first round, before it answers without figures.
	firstWait = 3 * time.Second
)

var errNoSample = errcode.New(errcode.Unavailable, "this broker is still waiting for the others to answer")

// A round makes a sample from the one before it, which it must not change. It also counts its questions to leaders.
type round[T any] func(ctx context.Context, s *Services, last *T) (next *T, questions int)

// sampler repeats a round while its samples are wanted.
type sampler[T any] struct {
	round   round[T]
	wanted  chan struct{}
	sampled wait.Signal
	latest  atomic.Pointer[T] // nil while dormant
}

func newSampler[T any](r round[T]) *sampler[T] {
	return &sampler[T]{round: r, wanted: make(chan struct{}, 1)}
}

func (s *sampler[T]) want() { wait.Notify(s.wanted) }

// get returns the latest sample, or an empty one if the first is slow to come.
func (s *sampler[T]) get(ctx context.Context) *T {
	s.want()
	if sampled := s.sampled.Next(); s.latest.Load() == nil {
		wait.For(ctx, sampled, firstWait)
	}
	return s.current()
}

func (s *sampler[T]) current() *T {
	if sample := s.latest.Load(); sample != nil {
		return sample
	}
	return new(T)
}

func (s *sampler[T]) run(ctx context.Context, serviceOf func() (*Services, error)) {
	for {
		select {
		case <-s.wanted:
		case <-ctx.Done():
			return
		}
		for wantedAt := time.Now(); time.Since(wantedAt) < watchFor; {
			began, questions := time.Now(), 0
			if svc, err := serviceOf(); err == nil {
				questions = s.sample(ctx, svc)
			}
			if !wait.Sleep(ctx, max(minInterval, time.Duration(questions)*perQuestion)-time.Since(began)) {
				return
			}
			select {
			case <-s.wanted:
				wantedAt = time.Now()
			default:
			}
		}
		s.latest.Store(nil)
	}
}

func (s *sampler[T]) sample(ctx context.Context, svc *Services) (questions int) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	next, questions := s.round(ctx, svc, s.current())
	s.latest.Store(next)
	s.sampled.Broadcast()
	return questions
}

// stalestFirst orders names by when each was last sampled. A round that cannot afford them all takes the first,
// and keeps the old samples of the rest, so that whatever its name each has its turn.
func stalestFirst(names []string, sampledAt func(name string) time.Time) []string {
	return slices.SortedStableFunc(slices.Values(names), func(a, b string) int { return sampledAt(a).Compare(sampledAt(b)) })
}

// askEach asks about a few names at a time, and returns the answers by name.
func askEach[A any](ctx context.Context, names []string, ask func(ctx context.Context, name string) A) map[string]A {
	answers := make([]A, len(names))
	var asking errgroup.Group
	asking.SetLimit(maxAsking)
	for i, name := range names {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			defer cancel()
			answers[i] = ask(ctx, name)
			return nil
		})
	}
	_ = asking.Wait()
	byName := make(map[string]A, len(names))
	for i, name := range names {
		byName[name] = answers[i]
	}
	return byName
}
