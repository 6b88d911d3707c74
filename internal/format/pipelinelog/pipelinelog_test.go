package pipelinelog

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func TestAnEntryKeepsItsStoredForm(t *testing.T) {
	key := EntryKey{Table: 1, TimeMs: -2, Key: "\xff"}
	r, err := key.Put(Entry{})
	if got, want := hex.EncodeToString(r.Key)+" "+hex.EncodeToString(r.Value), "00000001fffffffffffffffeff 08013200"; err != nil || got != want {
		t.Fatalf("encoded as %s, %v; want %s", got, err, want)
	}
	for present, r := range map[bool]Record{true: r, false: key.Delete()} {
		if k, _, ok, err := DecodeEntry(r.Key, r.Value); k != key || ok != present || err != nil {
			t.Errorf("decoded as %v, present %v, %v", k, ok, err)
		}
	}
}

func TestForeignAndNewerRecordsAreRefused(t *testing.T) {
	for value, want := range map[string]string{
		"": "did not write", "hello": "did not write", "\x08\x03": "format version 3", "\x08\x01\x32\x00": "does not belong",
		string(costly.Nested(2, costly.Empty(1, maxItems))): "limit of 800000",
	} {
		if err := new(Control).Apply([]byte("plan"), []byte(value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", value, err, want)
		}
	}
	if _, _, _, err := DecodeEntry([]byte("short"), nil); err == nil {
		t.Error("a short key was taken")
	}
}

func TestLineageFollowsChainsAndLateTopicsAndEndsInCycles(t *testing.T) {
	pipeline := func(from, to, late string) *statepb.PipelineDefinition {
		return &statepb.PipelineDefinition{LateTopic: late, Steps: []*statepb.PipelineStep{
			{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_FROM, Topics: strings.Fields(from)},
			{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, Topics: []string{to}},
		}}
	}
	g := Graph{
		"clean": pipeline("raw", "a", ""), "count": pipeline("a retried", "b", "late"), "report": pipeline("b", "c", ""),
		"retry": pipeline("late", "retried", ""), "other": pipeline("raw", "d", ""),
	}
	if up := g.Upstream("report"); !slices.Equal(up, []string{"clean", "count", "retry"}) {
		t.Errorf("upstream of report: %v", up)
	}
	if down := g.Downstream("count"); !slices.Equal(down, []string{"report", "retry"}) {
		t.Errorf("downstream of count: %v", down)
	}
}
