package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
)

// topicShape holds the flags that create and alter share.
type topicShape struct {
	partitions, replicas option[int32]
	settings             pairs
}

func (s *topicShape) bind(flags *pflag.FlagSet) {
	s.partitions.bind(flags, "partitions", "p", "`N` partitions; a new topic has the cluster's num.partitions, or 1", positiveCount)
	s.replicas.bind(flags, "replicas", "r", "`N` copies of each; a new topic has the cluster's default, or else 3, or 1 with fewer than three brokers", positiveCount)
	flags.VarP(&s.settings, "config", "c", "a setting, such as retention.ms=86400000; repeatable")
}

func (s *topicShape) given() bool {
	return s.partitions.given || s.replicas.given || len(s.settings) > 0
}

func (s *topicShape) config() map[string]string {
	config := map[string]string{}
	for _, setting := range s.settings {
		config[setting.key] = setting.value
	}
	return config
}

func (s *topicShape) spec(name string) client.TopicSpec {
	return client.TopicSpec{Name: name, Partitions: s.partitions.value, ReplicationFactor: s.replicas.value, Config: s.config()}
}

type topicCreate struct {
	topicShape
	assignments assignments
	ifNotExists bool
}

func (c *topicCreate) bind(flags *pflag.FlagSet) {
	c.topicShape.bind(flags)
	c.assignments.bind(flags)
	flags.BoolVar(&c.ifNotExists, "if-not-exists", false, "succeed if the topic exists, and leave it as it is")
}

func (c *topicCreate) run(ctx context.Context, e *env, args []string) error {
	spec := c.spec(args[0])
	spec.Assignments = c.assignments
	topic, err := await(ctx, e, e.client.CreateTopic, spec)
	existed := c.ifNotExists && errors.Is(err, client.ErrTopicExists)
	if existed {
		topic, err = await(ctx, e, e.client.DescribeTopic, args[0])
	}
	if err != nil {
		return err
	}
	r := createdTopic{summarize(topic), !existed}
	differences := c.differences(r.topicSummary)
	if placed := listOf(topic.Partitions, func(p client.Partition) []int32 { return p.Replicas }); c.assignments != nil && !slices.EqualFunc(placed, c.assignments, slices.Equal) {
		differences = append(differences, "other replicas than --assign names")
	}
	if existed && len(differences) > 0 {
		e.Notef("warning: topic %q differs from what was asked, and was left as it is: it has %s", topic.Name, strings.Join(differences, "; "))
	}
	return e.print(r)
}

// differences compares a topic with the flags that were given. Settings are compared by value, so 1h equals 60m.
func (s *topicShape) differences(topic topicSummary) (differences []string) {
	if s.partitions.given && int(s.partitions.value) != topic.PartitionCount {
		differences = append(differences, fmt.Sprintf("%s, not %d", plural(topic.PartitionCount, "partition"), s.partitions.value))
	}
	if s.replicas.given && int(s.replicas.value) != topic.ReplicationFactor {
		differences = append(differences, fmt.Sprintf("%s, not %d", plural(topic.ReplicationFactor, "replica"), s.replicas.value))
	}
	if topic.ConfigHidden {
		return differences
	}
	asked := s.config()
	for _, has := range topicconfig.Describe(topic.Config, topic.Inherited) {
		if wanted, given := asked[has.Key]; given && !topicconfig.Same(has.Key, has.Value(), wanted) {
			differences = append(differences, fmt.Sprintf("%s=%s, not %s", has.Key, printable(has.Value()), printable(wanted)))
		}
	}
	return differences
}

type createdTopic struct {
	topicSummary
	Created bool `json:"created"`
}

func (r createdTopic) writeText(w io.Writer) {
	if r.Created {
		fmt.Fprintf(w, "Created topic %q with %s.\n", r.Name, r.shape())
	} else {
		fmt.Fprintf(w, "Topic %q already exists, with %s.\n", r.Name, r.shape())
	}
	r.writePromises(w)
}

// topicSummary is a topic without its partitions.
type topicSummary struct {
	Name              string            `json:"name"`
	ID                string            `json:"id"`
	Config            map[string]string `json:"config"`
	Inherited         map[string]string `json:"inherited,omitempty"`
	PartitionCount    int               `json:"partition_count"`
	ReplicationFactor int               `json:"replication_factor"`
	ToleratedFailures int               `json:"tolerated_failures"`
	RetentionMs       int64             `json:"retention_ms"`
	RetentionBytes    int64             `json:"retention_bytes"`
	ConfigHidden      bool              `json:"config_hidden,omitempty"`
	// mostReplicas is above ReplicationFactor if a reassignment has made the partitions differ.
	mostReplicas int
}

func summarize(t client.Topic) topicSummary {
	s := topicSummary{
		Name: t.Name, ID: t.ID, Config: map[string]string{}, Inherited: t.Inherited, PartitionCount: len(t.Partitions),
		RetentionMs: t.RetentionMs, RetentionBytes: t.RetentionBytes, ConfigHidden: t.ConfigHidden,
	}
	maps.Copy(s.Config, t.Config)
	for i, p := range t.Partitions {
		if i == 0 || len(p.Replicas) < s.ReplicationFactor {
			s.ReplicationFactor = len(p.Replicas)
		}
		s.mostReplicas = max(s.mostReplicas, len(p.Replicas))
	}
	s.ToleratedFailures = (s.ReplicationFactor - 1) / 2
	return s
}

func (s topicSummary) shape() string {
	replicas := plural(s.mostReplicas, "replica")
	if s.ReplicationFactor < s.mostReplicas {
		replicas = fmt.Sprintf("%d to %s", s.ReplicationFactor, replicas)
	}
	return plural(s.PartitionCount, "partition") + " and " + replicas
}

func (s topicSummary) writePromises(w io.Writer) {
	fmt.Fprintf(w, "Its retention is %s.\n", s.retention())
	if s.settings().Paused {
		fmt.Fprintf(w, "Retention and compaction are paused. Resume them with '%s'.\n", resumeCommand(s.Name))
	}
	if tiers := spellTiers(s.settings()); tiers != "" {
		fmt.Fprintln(w, tiers)
	}
	fmt.Fprintf(w, "It tolerates %s.\n", plural(s.ToleratedFailures, "broker failure"))
}

// spellTiers says where a topic's records are kept, unless no setting suggests anywhere but the brokers.
func spellTiers(c topicconfig.Config) string {
	limited := tighter(c.Tiers.LocalMs, c.RetentionMs) || tighter(c.Tiers.LocalBytes, c.RetentionBytes)
	switch {
	case c.Uploads() && limited:
		return fmt.Sprintf("Its older records move to the object store. Its local retention is %s.", spellRetention(c.Tiers.LocalMs, c.Tiers.LocalBytes))
	case c.Uploads():
		return "Its records are copied to the object store, and stay on the brokers too until you set local.retention.ms or local.retention.bytes below its retention."
	case c.Tiers.Enabled && c.Tiers.CopyDisabled:
		return "No more records are copied to the object store, so new ones stay on the brokers. Those in the store can still be read."
	case limited && !c.Tiers.Enabled:
		return "Its local retention has no effect without " + topicconfig.TieredKey + "=true."
	}
	return ""
}

// tighter reports whether one limit is reached before another. A negative one is no limit.
func tighter(limit, than int64) bool { return limit >= 0 && (than < 0 || limit < than) }

// resumeCommand needs no quotes, since a topic's name has nothing that a shell acts on.
func resumeCommand(topic string) string {
	if strings.HasPrefix(topic, "-") {
		return fmt.Sprintf("client topic alter -c %s=false -- %s", topicconfig.PausedKey, topic)
	}
	return fmt.Sprintf("client topic alter %s -c %s=false", topic, topicconfig.PausedKey)
}

func (s topicSummary) settings() topicconfig.Config {
	settings, _ := topicconfig.Resolve(s.Config, s.Inherited) // the brokers have checked them, and may know more keys
	return settings
}

func (s topicSummary) retention() string {
	if s.ConfigHidden {
		return "hidden"
	}
	return spellRetention(s.RetentionMs, s.RetentionBytes)
}

func spellRetention(ms, bytes int64) string {
	var limits []string
	if ms >= 0 {
		limits = append(limits, spellMilliseconds(ms))
	}
	if bytes >= 0 {
		limits = append(limits, plural(bytes, "byte")+" per partition")
	}
	if len(limits) == 0 {
		return "unlimited"
	}
	return strings.Join(limits, " or ")
}

// spellMilliseconds uses the largest unit that is exact, which shows up a value meant as seconds.
// Years and months are those of the units y and mo.
func spellMilliseconds(ms int64) string {
	const day = 24 * time.Hour
	for _, unit := range []choice[time.Duration]{{"year", 366 * day}, {"month", 31 * day}, {"day", day}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}} {
		if size := unit.value.Milliseconds(); ms > 0 && ms%size == 0 {
			return plural(ms/size, unit.name)
		}
	}
	return plural(ms, "millisecond")
}

func topicList(ctx context.Context, e *env, _ []string) (report, error) {
	topics, err := awaitList(ctx, e, e.client.ListTopics)
	return topicSummaries(listOf(topics, summarize)), err
}

type topicSummaries []topicSummary

func (r topicSummaries) writeText(w io.Writer) {
	fmt.Fprintln(w, "NAME\tPARTITIONS\tREPLICAS\tRETENTION")
	for _, t := range r {
		retention := t.retention()
		if t.settings().Paused {
			retention += " (paused)"
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", t.Name, t.PartitionCount, t.ReplicationFactor, retention)
	}
}

func joinIDs(ids []int32) string {
	return nameList(listOf(ids, func(id int32) string { return fmt.Sprint(id) }))
}
