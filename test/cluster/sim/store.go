package sim

import (
	"context"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/testkit/memstore"
	"github.com/millpond-log/millpond/internal/wait"
)

// A StoreFault is what the object store does to a broker's requests.
type StoreFault string

// The faults of the store.
const (
	// StoreDown refuses every request, and StoreFull every put.
	StoreDown StoreFault = "store-down"
	StoreFull StoreFault = "store-full"
	// StoreStalled holds requests until it is healed. They then take effect, even if their senders have gone.
	StoreStalled StoreFault = "store-stalled"
	// StoreSlow takes up to maxStoreDelay over a request, and as long over its reply.
	StoreSlow StoreFault = "store-slow"
	// StoreLossy loses every other reply.
	StoreLossy StoreFault = "store-lossy"
	// StoreLate fails every other put and delete, which takes effect up to maxLateness afterwards.
	StoreLate StoreFault = "store-late"
)

const (
	// storeLatency is the most that a sound store takes each way.
	storeLatency  = 5 * time.Millisecond
	maxStoreDelay = time.Second
	maxLateness   = 3 * time.Second
	// overtaking is longer than a leader that has been replaced goes on uploading.
	overtaking = 10 * time.Second
)

// A Store is the object store that all of a cluster's brokers share. It never loses or changes an object by itself.
type Store struct {
	objects memstore.Store
	trace   *Trace
	// changed is broadcast when the fault does.
	changed wait.Signal
	// inFlight has the puts and deletes that have been sent.
	inFlight sync.WaitGroup

	mu      sync.Mutex
	random  *rand.Rand
	fault   StoreFault
	victims []int
	// unlanded counts those of inFlight that have yet to take effect.
	unlanded   int
	listings   map[listing]time.Time
	stragglers map[string]bool
	copied     bool
}

type listing struct {
	folder string
	by     *process
}

func newStore(seed uint64, trace *Trace) *Store {
	return &Store{trace: trace, random: rand.New(rand.NewPCG(seed, 5)), listings: map[listing]time.Time{}, stragglers: map[string]bool{}}
}

// Store returns the object store, which brokers use if [Config.StorePace] is set.
func (c *Cluster) Store() *Store { return c.store }

// Break replaces the store's fault with one that some brokers meet, or all if none is named.
func (s *Store) Break(fault StoreFault, ids ...int) {
	s.trace.Note("%s: brokers %v", fault, ids)
	s.set(fault, ids)
}

// Heal undoes Break. Requests that are on their way may still land late.
func (s *Store) Heal() {
	s.trace.Note("heal the store")
	s.set("", nil)
}

func (s *Store) set(fault StoreFault, victims []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault, s.victims = fault, victims
	s.changed.Broadcast()
}

func (s *Store) faultOf(id int) StoreFault {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.victims) > 0 && !slices.Contains(s.victims, id) {
		return ""
	}
	return s.fault
}

// Objects returns what is stored. The bytes must not be changed.
func (s *Store) Objects() map[string][]byte { return s.objects.Objects() }

// Quiet reports whether no put or delete is on its way.
func (s *Store) Quiet() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unlanded == 0
}

// Straggled reports whether an object may have arrived behind the sweep that was meant
// for it: its sender had stopped waiting, or another process had just listed its folder.
func (s *Store) Straggled(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stragglers[name]
}

func (s *Store) upTo(limit time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *Store) everyOther() bool { return s.upTo(2) == 0 }

// travel takes the time of a broker's request, or of its reply.
func (s *Store) travel(ctx context.Context, id int) error {
	limit := storeLatency
	if s.faultOf(id) == StoreSlow {
		limit = maxStoreDelay
	}
	if !wait.Sleep(ctx, s.upTo(limit)) {
		return ctx.Err()
	}
	return s.changed.Until(ctx, func() bool { return s.faultOf(id) != StoreStalled })
}

func (s *Store) countUnlanded(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unlanded += n
}

func (s *Store) noteListing(folder string, by *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listings[listing{folder, by}] = time.Now()
}

func (s *Store) noteCopy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copied = true
}

func (s *Store) notePut(name string, by *process, abandoned bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l, at := range s.listings {
		if time.Since(at) > overtaking {
			delete(s.listings, l)
		} else if l.by != by && strings.HasPrefix(name, l.folder) {
			abandoned = true
		}
	}
	if abandoned {
		s.stragglers[name] = true
	}
	// A broker and its copy are right to leave this notice, and the operator then removes it. Without a copy it stays, and fails the run.
	if s.copied && path.Base(name) == "contested" {
		s.inFlight.Go(func() {
			time.Sleep(time.Second)
			_ = s.objects.Delete(context.Background(), name) // Nothing makes it fail.
		})
	}
}
