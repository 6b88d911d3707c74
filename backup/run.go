package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	defaultInterval = time.Second
	// runTimeout is how long a run that does not follow puts up with failures.
	runTimeout = 30 * time.Second
	// windDown is how long a run goes on after it was told to stop, to save its work.
	windDown   = 3 * time.Second
	roundPause = 50 * time.Millisecond
	// Between two searches for missing objects, a run that follows waits minCheckPause, or checkPauses times as long as the last took.
	minCheckPause = time.Minute
	checkPauses   = 100
	maxCheckPause = 24 * time.Hour
)

// RunConfig says where and how to back up.
type RunConfig struct {
	// To is the backup's URL. It holds one cluster, and a run goes on from what it has.
	To string
	// Follow keeps copying until the context ends, through outages of the cluster and of the store.
	Follow bool
	// Interval is the time between the rounds of a run that follows. The default is a second.
	Interval time.Duration
	// Progress, if set, is called one call at a time, and must be quick.
	Progress func(Progress)
	// Logger gets gaps and failures that are retried. The default is slog.Default().
	Logger *slog.Logger
}

// Run copies what the backup lacks, and returns once everything that was acknowledged
// before the call can be restored. With Follow it returns, without an error, when ctx
// ends. A later run takes over from one that is still going, which gets [ErrTakenOver].
//
// Records that were removed before the run reached them are lost to the backup: check [Status.NewGaps].
// A run that finds an object missing still copies what is new, which is of use once that is put back, and then returns [ErrDamaged].
func Run(ctx context.Context, c *client.Client, cfg RunConfig) (Status, error) {
	if cfg.Interval < 0 {
		return Status{}, failure(client.ErrInvalid, "interval %v is negative", cfg.Interval)
	}
	cfg.Interval, cfg.Logger = cmp.Or(cfg.Interval, defaultInterval), cmp.Or(cfg.Logger, slog.Default())
	objects, err := openStore(cfg.To)
	if err != nil {
		return Status{}, err
	}
	defer objects.Close()
	r := &run{
		writer: &writer{objects: objects, retryTimeout: runTimeout, logger: cfg.Logger}, client: c, cfg: cfg,
		cursors: map[partitionKey]*cursor{}, offsets: map[int32]map[offsetKey]*pb.OffsetChange{},
	}
	if err := r.start(ctx); err != nil {
		return r.stored, err
	}

	working, stop := wait.Outlast(ctx, windDown)
	defer func() {
		stop()
		_ = r.wait() // a failed upload has failed the run, or was cut short with it
	}()
	if cfg.Follow && r.damage.count == 0 {
		r.retryTimeout = math.MaxInt64
		err = r.follow(ctx, working)
	} else {
		err = r.catchUp(ctx, working)
	}
	r.stored.NewGaps, r.stored.Problems, r.stored.ProblemCount = r.newGaps, r.damage.listed, r.damage.count
	return r.stored, cmp.Or(err, r.damage.err(objects))
}

// start checks that the cluster is the backup's before it writes anything.
func (r *run) start(ctx context.Context) error {
	var err error
	r.stored, err = withView(ctx, r.objects, func(v view) (Status, error) { return statusOf(v, v.head.GetTally()), nil })
	if err != nil && !errors.Is(err, ErrNoBackup) {
		return err
	}
	cluster, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.Metadata, &pb.MetadataRequest{})
	if err != nil {
		return err
	}
	if err := r.takeOver(ctx, func(head *statepb.BackupHead) error {
		head.ClusterId = cmp.Or(head.GetClusterId(), cluster.GetClusterId())
		return r.checkCluster(cluster.GetClusterId())
	}); err != nil {
		return err
	}
	r.stored.ClusterID = r.head.GetClusterId()
	for _, stored := range r.head.GetCursors() {
		r.cursors[partitionKey{stored.GetTopicId(), stored.GetPartition()}] = &cursor{BackupCursor: stored}
	}
	return r.check(ctx)
}

// check looks for missing objects. It can run beside a round.
func (r *run) check(ctx context.Context) error {
	found, err := withView(ctx, r.objects, func(v view) (inventory, error) { return takeInventory(ctx, v) })
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.damage = found.problems
	if found.head == nil { // the head, or the record of a prune, is what is damaged
		_ = r.damage.note(err)
		return nil
	}
	r.prune, r.head.Pruned = found.prune, found.replaced() > 0
	if found.head.GetRun() == r.head.GetRun() && found.tally.GetEntries() == r.head.GetEntries() {
		r.head.Tally = found.tally
	}
	return nil
}

// watch checks now and then, and returns once it has found damage.
func (r *run) watch(ctx context.Context) {
	for pause := minCheckPause; wait.Sleep(ctx, pause); {
		began := time.Now()
		if err := r.check(ctx); err != nil && ctx.Err() == nil {
			r.logger.Warn("cannot check the backup for missing objects; trying again later", "error", err)
		}
		if r.damage.count > 0 {
			return
		}
		pause = max(minCheckPause, min(checkPauses*time.Since(began), maxCheckPause))
	}
}

func (r *run) checkCluster(id string) error {
	if id != r.head.GetClusterId() {
		return fmt.Errorf("%w: %s holds cluster %s, and this is cluster %s; back it up to a new place", ErrOtherCluster, r.objects, r.head.GetClusterId(), id)
	}
	return nil
}

// isFatal reports whether another round cannot help.
func (r *run) isFatal(err error) bool {
	return r.err != nil || errors.Is(err, ErrOtherCluster) || errors.Is(err, client.ErrClosed) ||
		errors.Is(err, client.ErrUnauthenticated) || errors.Is(err, client.ErrDenied)
}

// catchUp does rounds until the backup has all that the first of them saw.
func (r *run) catchUp(ctx, working context.Context) error {
	var targetMs int64
	var deadline time.Time
	for {
		latestMs, err := r.round(ctx, working, targetMs > 0, false)
		if targetMs = cmp.Or(targetMs, latestMs); err == nil && r.head.GetRestorableMs() >= targetMs {
			return nil
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(runTimeout)
		}
		// The client has been patient with what is unavailable. Only a delete is worth another round.
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case r.isFatal(err) || (err != nil && !errors.Is(err, client.ErrUnknownTopic)):
			return err
		case time.Now().After(deadline):
			return cmp.Or(err, failure(client.ErrUnavailable, "the backup cannot get past %s: a transaction does not finish, or records are removed faster than they are copied",
				formatMs(r.head.GetRestorableMs())))
		}
		wait.Sleep(ctx, roundPause)
	}
}

func (r *run) follow(ctx, working context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer wait.Go(ctx, func(ctx context.Context) {
		defer stop()
		r.watch(ctx)
	})()
	var lastMs int64
	var behind, failing bool
	for ctx.Err() == nil {
		began := time.Now()
		latestMs, err := r.round(ctx, working, behind, true)
		// What was there a round ago and is still not covered bears the time of a clock that is ahead.
		behind, lastMs = r.head.GetRestorableMs() < lastMs, latestMs
		switch {
		case ctx.Err() != nil:
		case r.isFatal(err):
			return err
		case err == nil && failing:
			r.logger.Info("the backup is following again")
			failing = false
		case err != nil && !failing && !errors.Is(err, client.ErrUnknownTopic):
			r.logger.Warn("the backup is falling behind; trying again", "error", err)
			failing = true
		}
		wait.Sleep(ctx, max(r.cfg.Interval-time.Since(began), roundPause))
	}
	_, _ = r.round(working, working, true, false) // if there is time for it
	return nil
}
