package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/forward"
)

// Four goroutines of a node work on the object store, and nothing that a client waits for waits for them:
//
//   - renewClaim checks that the store answers, is the one that the other brokers use, and has no other user.
//   - uploadAll stores objects and drops the local records that they replace (upload.go).
//   - sweepAll deletes the objects that no log names (sweep.go).
//   - scrubAll reads every object now and then (scrub.go).
//
// Each works for the partitions that the node leads, and keeps nothing that the next leader needs.

// ObjectStore is where a node keeps the older records of tiered topics.
type ObjectStore struct {
	// Store is nil if it has none.
	Store     objectstore.Store
	Reader    *tier.Reader
	ClusterID string
	// RecordAnchor is cluster.Metadata.AnchorStore.
	RecordAnchor func(context.Context) error
	// Pace is the unit of the pauses below.
	Pace                time.Duration
	ScrubBytesPerSecond int
}

// The pauses, in units of ObjectStore.Pace, which is 10 s outside tests.
const (
	claimPaces = 1
	// partialPaces is the least time between two objects of a partition that are not full.
	partialPaces = 1
	sweepPaces   = 6
	// behindPaces is how long uploads may be due without a break before the status says so.
	behindPaces = 6
	// scrubPaces is the time between two passes over a partition: a day.
	scrubPaces = 8640
)

var errNoStore = errors.New("it was started without --object-store")

// Tiers moves records to the object store, and looks after them there.
type Tiers struct {
	*env
	ObjectStore
	claim *tier.Claim
	// writers has those that are free. They bound the uploads under way, and their memory.
	writers  chan *tier.Writer
	progress chan struct{}
	sweeps   lastFailure
}

// tiering is what a partition's leader keeps of that work for one term.
type tiering struct {
	// changing is held from the look at the manifest until the entries that change it have been applied.
	changing wait.Lock
	// These need changing.
	retryAt, partialAt time.Time
	backoff            wait.Backoff
	// nextDrop is the end of the first object that is still local, once that has been looked up.
	nextDrop int64

	// orphaned says that there may be objects that the manifest lacks.
	orphaned atomic.Bool
	// suspect is one more than an offset whose object a reader or a listing has missed, or 0.
	suspect atomic.Int64

	// sweptStart belongs to sweepAll, as does listAt, and scrub to scrubAll.
	sweptStart int64
	listAt     time.Time
	scrub      scrubPass

	failure lastFailure
	mu      sync.Mutex
	// dueSince is zero unless an upload is due.
	dueSince time.Time
	damage   []damagedRange
}

// lastFailure is the outcome of the latest attempt at something.
type lastFailure struct {
	mu  sync.Mutex
	err error
}

// set reports whether a run of failures has just begun.
func (f *lastFailure) set(err error) (began bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	began, f.err = f.err == nil && err != nil, err
	return began
}

func (f *lastFailure) get() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

func newTiers(e *env, store ObjectStore) *Tiers {
	s := &Tiers{env: e, ObjectStore: store, writers: make(chan *tier.Writer, maxUploads), progress: make(chan struct{}, 1)}
	for range maxUploads {
		s.writers <- new(tier.Writer)
	}
	if store.Store != nil {
		s.claim = tier.NewClaim(store.Store, store.ClusterID+"/", e.Self.Node, claimPaces*store.Pace)
	}
	return s
}

func (s *Tiers) start() {
	if s.Store != nil {
		for _, task := range []func(context.Context){s.renewClaim, s.uploadAll, s.sweepAll, s.scrubAll} {
			s.Tasks.Go(task)
		}
	}
}

// CheckStore refuses to turn tiered storage on through a broker that has no store.
func (s *Tiers) CheckStore() error {
	if s.Store == nil {
		return errcode.New(errcode.InvalidConfig, "remote.storage.enable=true needs an object store, and broker %d has none: start every broker with --object-store", s.Self.Node)
	}
	return nil
}

func (s *Tiers) renewClaim(ctx context.Context) {
	var failure lastFailure
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		pause = min(time.Second, claimPaces*s.Pace)
		view := s.Metadata.View()
		if view.Broker(s.Self.Node).GetDisk() != s.Self.Disk {
			continue // It does not know its peers yet.
		}
		var peers []int32
		for _, broker := range view.Brokers() {
			if broker.GetId() != s.Self.Node && s.Host.Alive(metadata.Member(broker)) {
				peers = append(peers, broker.GetId())
			}
		}
		err := s.claim.Renew(ctx, view.StoreAnchor(), peers)
		if err == nil {
			pause = claimPaces * s.Pace
		}
		if slices.ContainsFunc(view.Topics(), isTiered) && failure.set(err) && ctx.Err() == nil {
			s.Logger.Warn("cannot use the object store", "error", err)
		}
	}
}

// anchor precedes each upload, and does something before the cluster's first.
func (s *Tiers) anchor(ctx context.Context) error {
	known := s.Metadata.View().StoreAnchor()
	if known == s.ClusterID {
		return nil
	}
	// If another broker has come first, this one's store may be another, and must not get an anchor too.
	view, err := s.Metadata.Sync(ctx)
	if err != nil || view.StoreAnchor() != known {
		return cmp.Or(err, errNoProgress)
	}
	if err := s.claim.Anchor(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	return s.RecordAnchor(ctx)
}

func isTiered(topic *metadata.Topic) bool { return topic.Settings.Tiers.Enabled }

// saysTiered reports whether a topic's settings show that it is tiered, or has been.
func saysTiered(topic *metadata.Topic) bool {
	return isTiered(topic) || topic.Settings.DiscardsRemote()
}

// ledPartition is a partition that this node leads, as the metadata describes it.
type ledPartition struct {
	*Partition
	topic  *metadata.Topic
	number int32
}

func (p ledPartition) String() string {
	return fmt.Sprintf("partition %d of %q", p.number, p.topic.GetName())
}

// led yields the partitions that have, or may have, anything in the store. Those being restored are among them.
func (s *Tiers) led() iter.Seq[ledPartition] {
	return func(yield func(ledPartition) bool) {
		view := s.Metadata.View()
		for _, topic := range slices.Concat(view.Topics(), view.Staged()) {
			for number, p := range s.leading(topic) {
				tiered := saysTiered(topic) || len(p.leader.Applied().Tiers().Roots) > 0
				if tiered && !yield(ledPartition{p, topic, number}) {
					return
				}
			}
		}
	}
}

func (s *Tiers) topicFolder(id string) string { return s.ClusterID + "/" + id + "/" }

func (s *Tiers) folder(p ledPartition) string {
	return fmt.Sprintf("%s%d/", s.topicFolder(p.topic.GetId()), p.number)
}

// withinTerm returns a context that also ends with the partition's term.
func (p *Partition) withinTerm(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := p.leader.AfterTerm(cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// fetch reads a node past the cache, so that the answer is the store's.
func (s *Tiers) fetch(ctx context.Context, e *statepb.Extent) (*tier.Node, error) {
	return tier.Fetch(ctx, s.Store, e)
}

// Report says how the node gets on with the store. It sends no request.
func (s *Tiers) Report(ctx context.Context) *peerpb.StoreReport {
	report, failure := new(peerpb.StoreReport), s.sweeps.get()
	for p := range s.led() {
		report.Needed = report.GetNeeded() || p.topic.Settings.Uploads() || len(p.leader.Applied().Tiers().Roots) > 0
		if err := p.tiering.failure.get(); err != nil {
			failure = fmt.Errorf("%v: %w", p, err)
		}
		for _, d := range p.damage() {
			if report.DamagedRanges++; len(report.Damage) < maxDamagedRanges {
				report.Damage = append(report.Damage, printable(fmt.Errorf("offsets %d to %d of %v: %w", d.from, d.to-1, p, d.err)))
			}
		}
		if p.topic.Settings.Uploads() {
			backlog, _ := p.leader.Applied().Backlog(ctx, p.leader.History()) // If the log cannot be read, the replica says so.
			report.BacklogBytes += backlog.Bytes
			report.BehindMs = max(report.GetBehindMs(), p.tiering.dueFor().Milliseconds())
		}
	}
	report.Behind = report.GetBehindMs() >= (behindPaces * s.Pace).Milliseconds()
	if s.Store != nil {
		report.Failure, report.Contested = printable(s.claim.Failure(), failure), printable(s.claim.Contested())
	} else if report.GetNeeded() {
		report.Failure = errNoStore.Error()
	}
	return report
}

// printable returns the text of the first error, as protobuf takes it. A path in it need not be UTF-8.
func printable(errs ...error) string {
	if err := cmp.Or(errs...); err != nil {
		return strings.ToValidUTF8(err.Error(), "?")
	}
	return ""
}
