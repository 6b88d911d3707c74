package stream

import (
	"testing"

	"github.com/millpond-log/millpond/client"
)

// A record points into the batch that it was fetched in, which MaxStateBytes does not count.
func TestAMemberKeepsNoPartOfItsFetchedBatch(t *testing.T) {
	fetched := []byte("kvh")
	r := &client.Record{Key: fetched[:1], Value: fetched[1:2], Headers: []client.Header{{Value: fetched[2:]}}}
	kept := (&provenance{record: r, result: new(result)}).asMember("").GetRecord()
	clear(fetched)
	if got := string(kept.GetKey()) + string(kept.GetValue()) + string(kept.GetHeaders()[0].GetValue()); got != "kvh" {
		t.Errorf("the member holds %q", got)
	}
}
