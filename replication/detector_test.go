package replication

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/replication/peer"
)

func TestOnlyAnAbsenceLongerThanARestartIsAWarningAndOnlyOnce(t *testing.T) {
	var out strings.Builder
	network := peer.NewNetwork(&peerpb.Hello{}, nil)
	defer network.Close()
	d, view := &detector{network: network, logger: slog.New(slog.NewTextHandler(&out, nil)), onChange: func() {}}, new(nodeView)
	for absence := range 2 {
		d.heard(2, view, "disk", nil, false)
		for _, want := range []int{absence, absence + 1, absence + 1} {
			d.lost(2, view, errors.New("refused"))
			if got := strings.Count(out.String(), "level=WARN"); got != want {
				t.Fatalf("got %d warnings, want %d:\n%s", got, want, &out)
			}
			view.warnAt = view.warnAt.Add(-restartGrace - time.Second)
		}
	}
}
