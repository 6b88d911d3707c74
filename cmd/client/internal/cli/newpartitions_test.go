package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestAGroupFromLatestGetsEveryRecordAfterPartitionsAreAdded(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe("old\n", "produce t").succeeds()
	s.run("consume t -g g --from latest -e").prints("")
	s.run("topic alter t -p 4 --yes").succeeds()
	var keyed strings.Builder
	for i := range 100 {
		fmt.Fprintf(&keyed, "%d:n\n", i)
	}
	s.pipe(keyed.String(), "produce t -K :").succeeds()
	s.run("consume t -g g --from latest -e").prints(strings.Repeat("n\n", 100))
}
