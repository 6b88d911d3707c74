package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// heartbeatInterval is well within the ten minutes after which the cluster gives a restore up.
	heartbeatInterval = time.Minute
	abandonTimeout    = 10 * time.Second
)

// RestoreConfig says what to restore.
type RestoreConfig struct {
	// From is the backup's URL.
	From string
	// ToTime is the time as of which to restore, inclusive. The default is the newest that the backup has.
	ToTime time.Time
	// Topic restores only that topic, without holds or users, into a cluster that
	// may have others. It gets the name As, if that is set.
	Topic, As string
	// Groups gives the groups that read Topic their offsets in the restored one, and leaves their other offsets
	// alone. A group that has members is refused with [client.ErrGroupInUse]. A whole cluster always gets its groups.
	Groups bool
	// Progress, if set, is called one call at a time, and must be quick.
	Progress func(Progress)
}

// RestoreResult is what a restore has made.
type RestoreResult struct {
	Time time.Time
	// Cuts are by topic and partition.
	Cuts []Cut
	// Groups is how many got offsets.
	Groups int
	// Paused names the topics that have cleanup.paused=true, so that their records stay. Their retention
	// and compaction resume once [client.Client.AlterTopic] sets that to false.
	Paused []string
	// Gaps are the latest 100 that the restored topics had by then.
	Gaps []Gap
	// Notes say where the result differs from the original, other than by the cut.
	Notes []string
}

// Cut is the extent of a restored partition. The offsets from EndOffset on will be used again.
type Cut struct {
	Topic                  string
	Partition              int32
	StartOffset, EndOffset int64
}

// Restore fills a cluster that has no topics, or adds one topic to any cluster. The topics
// get new ids, and all appear at once when it succeeds. A cluster that is not empty, or a name
// that is taken, is refused with [client.ErrTopicExists].
//
// Retention and compaction do not run in the topics until they are resumed: see [RestoreResult.Paused].
func Restore(ctx context.Context, c *client.Client, cfg RestoreConfig) (RestoreResult, error) {
	if cfg.As != "" && cfg.Topic == "" {
		return RestoreResult{}, failure(client.ErrInvalid, "a new name needs a topic to restore")
	}
	objects, err := openStore(cfg.From)
	if err != nil {
		return RestoreResult{}, err
	}
	defer objects.Close()
	return withView(ctx, objects, func(v view) (RestoreResult, error) { return restoreView(ctx, c, v, cfg) })
}

func restoreView(ctx context.Context, c *client.Client, v view, cfg RestoreConfig) (RestoreResult, error) {
	timeMs := v.head.GetRestorableMs()
	if !cfg.ToTime.IsZero() {
		timeMs = cfg.ToTime.UnixMilli()
	}
	cfg.Groups = cfg.Groups || cfg.Topic == ""
	chain, err := openChain(ctx, v, timeMs)
	if err != nil {
		return RestoreResult{}, err
	}
	plan, err := readPlan(ctx, chain, timeMs, scope{cfg.Topic, cfg.Groups})
	if err != nil {
		return RestoreResult{}, err
	}
	r := &restore{client: c, cfg: cfg, chain: chain, plan: plan, targets: map[partitionKey]*target{}, newIDs: map[string]string{}}
	if err := r.layOut(ctx); err != nil {
		return RestoreResult{}, err
	}
	if err := r.checkGroups(ctx); err != nil {
		return RestoreResult{}, err
	}
	if err := r.run(ctx); err != nil {
		// If this fails too, the topics stay out of sight until the cluster gives them up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
		defer cancel()
		_, _ = rawcall.Do(ctx, c, "", pb.BrokerServiceClient.AbandonRestore, &pb.AbandonRestoreRequest{Id: r.request.GetId()})
		return RestoreResult{}, err
	}
	return r.result(), nil
}

type restore struct {
	client  *client.Client
	cfg     RestoreConfig
	chain   *chain
	plan    *plan
	request *pb.Restore
	// These are by the ids in the backup.
	targets map[partitionKey]*target
	newIDs  map[string]string
	groups  int
	configs []*pb.ScopedConfig
	paused  []string
	notes   []string
}

func (r *restore) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// layOut fits the plan's topics to the cluster.
func (r *restore) layOut(ctx context.Context) error {
	cluster, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.Metadata, &pb.MetadataRequest{})
	if err != nil {
		return err
	}
	brokers := int32(len(slices.DeleteFunc(cluster.GetBrokers(), (*pb.Broker).GetDraining)))
	r.request = &pb.Restore{Id: rand.Uint64() | 1, WholeCluster: r.cfg.Topic == "", AsOfMs: r.plan.timeMs}
	if err := r.chooseConfigs(ctx, brokers); err != nil {
		return err
	}
	var fewer int
	for _, was := range slices.SortedFunc(maps.Values(r.plan.topics), func(a, b *pb.CatalogTopic) int { return cmp.Compare(a.GetName(), b.GetName()) }) {
		topic := &pb.CatalogTopic{
			Name: cmp.Or(r.cfg.As, was.GetName()), Id: uuid.NewString(), Config: map[string]string{}, Inherited: was.GetInherited(),
			ReplicationFactor: min(was.GetReplicationFactor(), brokers), PartitionsMs: was.GetPartitionsMs(),
		}
		maps.Copy(topic.Config, was.GetConfig())
		if was.GetConfiguredMs() > r.plan.timeMs {
			r.note("topic %q has its settings of %s, because the backup has none from before: check its retention and cleanup.policy", topic.GetName(), formatMs(was.GetConfiguredMs()))
		}
		if topic.GetReplicationFactor() < was.GetReplicationFactor() {
			fewer++
			r.dropConfig(topic, "min.insync.replicas", "it has fewer replicas")
		}
		settings, _ := topicconfig.Resolve(was.GetConfig(), was.GetInherited()) // the cluster refuses what does not parse
		// A pipeline reads only the latest of its checkpoints, so compacting them loses nothing.
		if _, checkpoints := pipelinelog.PipelineOf(topic.GetName()); settings.Paused || (settings.Removes() && !checkpoints) {
			topic.Config[topicconfig.PausedKey], r.paused = "true", append(r.paused, topic.GetName())
		}
		// Records of an earlier restore that had not expired by then are younger than their times.
		if r.plan.timeMs-was.GetRestoredMs() < settings.RetentionMs {
			topic.DormantMs = was.GetDormantMs()
		}
		if !r.cfg.Groups {
			r.dropConfig(topic, "protect.", "its groups are not restored")
		}
		r.request.Topics, r.newIDs[was.GetId()] = append(r.request.Topics, topic), topic.GetId()
		for partition := range int32(len(topic.GetPartitionsMs())) {
			key := partitionKey{was.GetId(), partition}
			r.targets[key] = &target{partitionPlan: cmp.Or(r.plan.partitions[key], &partitionPlan{replaced: new(place)}), topic: topic, partition: partition}
		}
	}
	if fewer > 0 {
		r.note("the cluster has too few brokers for the replication factor of %d of the topics, which is now %d", fewer, brokers)
	}
	return nil
}

func (r *restore) dropConfig(topic *pb.CatalogTopic, prefix, because string) {
	for _, key := range slices.Sorted(maps.Keys(topic.GetConfig())) {
		if strings.HasPrefix(key, prefix) {
			r.note("topic %q does without %s=%s, because %s", topic.GetName(), key, topic.GetConfig()[key], because)
			delete(topic.Config, key)
		}
	}
}

func (r *restore) run(ctx context.Context) error {
	begin := func(ctx context.Context) error {
		_, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.BeginRestore, &pb.BeginRestoreRequest{Restore: r.request})
		return err
	}
	if err := begin(ctx); err != nil {
		return err
	}
	stopHeartbeats := wait.Go(ctx, func(beating context.Context) {
		for wait.Sleep(beating, heartbeatInterval) {
			_ = begin(beating) // the imports find out if the restore is gone
		}
	})
	err := r.importRecords(ctx)
	if err == nil && r.cfg.Groups {
		err = r.importOffsets(ctx)
	}
	stopHeartbeats()
	if err != nil {
		return err
	}
	finish := &pb.FinishRestoreRequest{Restore: r.request, Holds: r.holds(), Configs: r.configs}
	if err := r.addAccess(ctx, finish); err != nil {
		return err
	}
	if _, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.FinishRestore, finish); err != nil {
		return fmt.Errorf("finish the restore (its topics are either all there or all absent): %w", err)
	}
	return nil
}

// holds returns the record of holds as it was at the time, and those that were placed later and never released.
// So going back in time ends no hold.
func (r *restore) holds() (holds []*pb.Hold) {
	for _, h := range r.chain.head.GetCatalog().GetHolds() {
		h.TopicId = r.newIDs[h.GetTopicId()]
		stillApplies := h.GetTopicId() != "" && h.GetReleasedMs() == 0
		switch {
		case r.cfg.Topic != "":
			if stillApplies && (h.GetUntilMs() == 0 || h.GetUntilMs() > r.chain.head.GetRestorableMs()) {
				r.note("hold %q is not restored with a single topic: add it again if it applies to this copy", h.GetName())
			}
		case h.GetPlacedMs() <= r.plan.timeMs:
			if h.GetReleasedMs() > r.plan.timeMs {
				h.ReleasedBy, h.ReleasedMs, h.ReleaseId = "", 0, 0
			}
			holds = append(holds, h)
		case stillApplies:
			r.note("hold %q on topic %q was placed later, at %s, and is restored too", h.GetName(), h.GetTopic(), formatMs(h.GetPlacedMs()))
			holds = append(holds, h)
		}
	}
	return holds
}

func (r *restore) result() RestoreResult {
	result := RestoreResult{Time: timeOf(r.plan.timeMs), Groups: r.groups, Paused: r.paused, Notes: r.notes}
	for _, t := range r.targets {
		result.Cuts = append(result.Cuts, Cut{t.topic.GetName(), t.partition, t.start, t.end})
	}
	slices.SortFunc(result.Cuts, func(a, b Cut) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	for _, gap := range r.plan.gaps {
		if r.cfg.Topic == "" || gap.GetTopic() == r.cfg.Topic {
			result.Gaps = append(result.Gaps, gapOf(gap))
		}
	}
	return result
}
