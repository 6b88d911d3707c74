package metadata

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func putConfig(scope *api.ConfigScope, expected, values map[string]string) *command {
	return &command{Kind: &statepb.MetadataCommand_PutConfig{PutConfig: &statepb.PutConfig{
		Config: &api.ScopedConfig{Scope: scope, Config: values}, Expected: expected,
	}}}
}

func (r *replica) setDefaults(settings ...string) *View {
	r.t.Helper()
	return r.accept(putConfig(nil, r.View().Config(nil), testkit.Settings(settings...)))
}

func TestATopicFollowsADefaultUpAndNotDown(t *testing.T) {
	r := found(t, "")
	want := func(v *View, first, second int64) {
		t.Helper()
		if a, b := v.Topic("first").Settings.RetentionMs, v.Topic("second").Settings.RetentionMs; a != first || b != second {
			t.Errorf("the retentions are %d and %d, want %d and %d", a, b, first, second)
		}
	}
	r.accept(create("first", 1, 1))
	r.setDefaults("log.retention.ms=50")
	want(r.accept(create("second", 1, 1)), -1, 50)
	want(r.setDefaults("log.retention.ms=10"), -1, 50)
	want(r.setDefaults("log.retention.ms=20"), -1, 50)
	want(r.setDefaults("log.retention.ms=70"), -1, 70)
	want(r.accept(alter("first", 2, 0, testkit.Settings("segment.ms=5"))), -1, 70)
	want(r.accept(alter("first", 0, 0, testkit.Settings("retention.ms="))), 70, 70)

	before := r.View()
	after := r.setDefaults("log.segment.bytes=8192")
	want(after, -1, -1)
	if changed := after.Since(before).Placed; len(changed) != 2 || changed[0].Settings.SegmentBytes != 8192 {
		t.Errorf("after a new default for segments, brokers look at %v", idsOf(changed))
	}
}

// Topics are created, altered and restored between changes of the defaults, in any order.
func TestNoChangeOfTheDefaultsLetsATopicLoseAnything(t *testing.T) {
	values := map[string][]string{
		"retention.ms": {"-1", "0", "5", "9"}, "retention.bytes": {"-2", "-1", "5", "9"}, "delete.retention.ms": {"0", "999999999"},
		"min.compaction.lag.ms": {"0", "5"}, "cleanup.policy": {"none", "delete", "compact", "compact,delete"},
	}
	draw := func(t *rapid.T, name func(key string) string) map[string]string {
		config := map[string]string{}
		for _, key := range topicconfig.Keys.Names() {
			if values[key] != nil && rapid.Bool().Draw(t, key) {
				config[name(key)] = rapid.SampledFrom(values[key]).Draw(t, "value")
			}
		}
		return config
	}
	own := func(t *rapid.T) map[string]string { return draw(t, func(key string) string { return key }) }
	rapid.Check(t, func(t *rapid.T) {
		r := found(t, "")
		r.accept(create("first", 1, 1))
		t.Repeat(map[string]func(*rapid.T){
			"create": func(*rapid.T) { r.accept(create(fmt.Sprint("t", r.index), 1, 1)) },
			"alter": func(t *rapid.T) {
				r.accept(alter(rapid.SampledFrom(idsOf(r.View().Topics())).Draw(t, "topic"), 0, 0, own(t)))
			},
			"restore": func(t *rapid.T) {
				id := fmt.Sprint("t", r.index)
				topic := &api.CatalogTopic{Name: id, Id: id, Config: own(t), Inherited: own(t), PartitionsMs: []int64{0}}
				v := r.accept(&command{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: &statepb.BeginRestore{
					Restore: &api.Restore{Id: r.index, Topics: []*api.CatalogTopic{topic}},
				}}})
				if was, _ := topicconfig.Resolve(topic.GetConfig(), topic.GetInherited()); v.TopicByID(id).Settings != was {
					t.Fatalf("a topic with %+v is restored with %+v", was, v.TopicByID(id).Settings)
				}
			},
			"set defaults": func(t *rapid.T) {
				before := r.View()
				after := r.accept(putConfig(nil, before.Config(nil), draw(t, func(key string) string { return topicconfig.Keys[key].Synonym })))
				for _, topic := range before.Placed()[1:] {
					if now := after.TopicByID(topic.GetId()).Settings; len(topicconfig.Losses(topic.Settings, now)) > 0 {
						t.Fatalf("%s went from %+v to %+v", topic.GetName(), topic.Settings, now)
					}
				}
			},
			"reopen": func(t *rapid.T) {
				before := r.View()
				state, _, err := r.Checkpoint()
				r.Machine = NewMachine()
				testkit.Must(t, err, r.Restore(state, nil))
				for _, topic := range before.Placed()[1:] {
					if now := r.View().TopicByID(topic.GetId()); now.Settings != topic.Settings || !maps.Equal(now.Inherited, topic.Inherited) {
						t.Fatalf("from a checkpoint, %s has %+v and not %+v", topic.GetName(), now.Settings, topic.Settings)
					}
				}
			},
		})
	})
}

func TestAChangeThatWasWorkedOutFromOlderSettingsIsRefused(t *testing.T) {
	r := found(t, "")
	r.accept(create("t", 1, 1))
	r.accept(alter("t", 0, 0, testkit.Settings("protect.groups=a")))
	r.setDefaults("num.partitions=2")
	stale := alter("t", 0, 0, testkit.Settings("protect.groups=b"))
	stale.GetAlterTopic().Expected = testkit.Settings("protect.groups=")
	for _, c := range []*command{stale, putConfig(nil, nil, testkit.Settings("log.roll.ms=5"))} {
		if err := r.apply(c); !errors.Is(err, ErrConfigChanged) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func TestTheScopesWithSettingsAreBounded(t *testing.T) {
	r, full := found(t, ""), new(api.FinishRestoreRequest)
	values := testkit.Settings("consumer.session.timeout.ms=50000")
	for i := range maxConfigScopes {
		full.Configs = append(full.Configs, &api.ScopedConfig{Scope: &api.ConfigScope{Group: fmt.Sprintf("g%05d", i)}, Config: values})
	}
	r.accept(&command{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: full}})
	another := putConfig(&api.ConfigScope{Group: "a"}, nil, values)
	if err := r.apply(another); errcode.CodeOf(err) != errcode.InvalidConfig {
		t.Errorf("one more got %v", err)
	}
	r.accept(putConfig(&api.ConfigScope{Group: "g00007"}, values, nil))
	if v := r.accept(another); v.GroupSettings("a").SessionMs != 50_000 || v.GroupSettings("g00007").SessionMs != 45_000 {
		t.Errorf("the groups have %+v and %+v", v.GroupSettings("a"), v.GroupSettings("g00007"))
	}
}

func TestTopicSettingsThatAnOlderLeaderWouldIgnoreWaitForTheirLevel(t *testing.T) {
	for setting, early := range map[string]bool{"compression.type=producer": false, "compression.type=lz4": true} {
		head, err := proto.Marshal(alter("t", 0, 0, testkit.Settings(setting)))
		testkit.Must(t, err, atLevel(t, LevelConfigs).Gate(new(command))(head))
		if err := atLevel(t, 1).Gate(new(command))(head); (errcode.CodeOf(err) == errcode.Unavailable) != early {
			t.Errorf("%s at level 1: got %v", setting, err)
		}
	}
	for level, want := range map[uint32]bool{1: false, LevelConfigs: true} {
		r := &replica{atLevel(t, level), t, 1}
		r.accept(create("t", 1, 1))
		if err := r.apply(alter("t", 0, 0, testkit.Settings("min.insync.replicas=2"))); (err == nil) != want {
			t.Errorf("more replicas in sync than a majority, at level %d: got %v", level, err)
		}
	}
}
