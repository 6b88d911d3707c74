package metadata

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func removeInTerm(name string, term uint64) *command {
	c := remove(name)
	c.GetDeleteTopic().LastTerm = term
	return c
}

func TestEpochsBeginAboveThoseOfDeletedTopicsEvenOnceTheseAreForgotten(t *testing.T) {
	r := &replica{atLevel(t, FeatureLevel), t, 1}
	last := r.accept(create("a", 1, 1)).Topic("a").LeaderEpoch(7)
	r.accept(removeInTerm("a", 7))
	r.crowd(func(state *statepb.MetadataState) { state.Deletions = nil })
	topic := r.accept(create("a", 1, 1)).Topic("a")
	if last != 7 || topic.LeaderEpoch(1) <= last || topic.LeaderEpoch(0) != 0 {
		t.Errorf("epoch %d is followed by %d", last, topic.LeaderEpoch(1))
	}
	r.accept(remove("a"))
	if next := r.accept(create("b", 1, 1)).Topic("b"); next.LeaderEpoch(1) <= topic.LeaderEpoch(unknownTerm) {
		t.Errorf("a topic without a leader is followed by epoch %d", next.LeaderEpoch(1))
	}
	r.accept(removeInTerm("b", maxEpochBase))
	if next := r.accept(create("c", 1, 1)).Topic("c"); next.GetEpochBase() > maxEpochBase {
		t.Errorf("the base %d leaves too little room for terms", next.GetEpochBase())
	}
}

func TestEpochsGetABaseOnlyOnceEveryBrokerKnowsOfThem(t *testing.T) {
	r := &replica{atLevel(t, 1), t, 1}
	for _, c := range []*command{create("a", 1, 1), remove("a"), create("b", 1, 1)} {
		if view := r.accept(c); view.state.GetNextEpochBase() != 0 || (view.Topic("b") != nil && view.Topic("b").GetEpochBase() != 0) {
			t.Fatalf("level 1 stores a base: %v", view.stored())
		}
	}
	r.crowd(func(state *statepb.MetadataState) { state.Brokers[1].FeatureLevel = FeatureLevel })
	if base := r.accept(create("c", 1, 1)).Topic("c").GetEpochBase(); base != unknownTerm {
		t.Errorf("a deletion from before the upgrade is followed by the base %d", base)
	}
}

func TestARestoredTopicsEpochsAreAboveThoseOfOneThatCameAndWentWhileItWasStaged(t *testing.T) {
	r := &replica{atLevel(t, FeatureLevel), t, 1}
	restore := &api.Restore{Id: 1, Topics: []*api.CatalogTopic{{Name: "a", Id: "restored", PartitionsMs: []int64{1}}}}
	r.accept(&command{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: &statepb.BeginRestore{Restore: restore}}})
	last := r.accept(create("a", 1, 1)).Topic("a").LeaderEpoch(7)
	r.accept(removeInTerm("a", 7))
	view := r.accept(&command{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: &api.FinishRestoreRequest{Restore: restore}}})
	if topic := view.Topic("a"); topic.GetId() != "restored" || topic.LeaderEpoch(1) <= last {
		t.Errorf("epoch %d is followed by %d, in the topic with id %q", last, topic.LeaderEpoch(1), topic.GetId())
	}
}
