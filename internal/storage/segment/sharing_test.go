package segment

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
)

// Commits, recycling, truncations and reopenings overlap, on a slow disk whose syncs sometimes fail.
func TestLogsThatShareAJournalAtOnceLoseNothingAcknowledged(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			disk := faultfs.NewDisk(seed)
			n := newNode(labelled{t, fmt.Sprint("seed ", seed)}, disk, disk.Boot(), 3, names...)
			var syncs atomic.Uint64
			disk.FailWhen(func(op faultfs.Op, _ string) error {
				if op != faultfs.OpSync {
					return nil
				}
				random := rand.New(rand.NewPCG(seed, syncs.Add(1)))
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
				if random.IntN(15) == 0 {
					return syscall.EIO
				}
				return nil
			})
			stop := wait.Go(t.Context(), func(ctx context.Context) { n.journal.Run(ctx, nil) })
			var writers sync.WaitGroup
			var views []*node
			for i, name := range names {
				own := &node{t: n.t, pool: n.pool, logs: map[string]*Log{name: n.logs[name]}, acknowledged: map[string][]Entry{}, term: 1}
				views = append(views, own)
				writers.Go(func() { own.churn(name, rand.New(rand.NewPCG(seed, uint64(i)))) })
			}
			writers.Wait()
			stop()
			disk.FailWhen(nil)
			testkit.Must(n.t, disk.PowerCut())
			n.restart()
			for i, name := range names {
				n.acknowledged[name] = views[i].acknowledged[name]
				if loss := n.wantAcknowledged(name); len(n.acknowledged[name]) == 0 || loss != nil && (loss.Synced || loss.Presumed) {
					n.t.Fatalf("log %s has acknowledged %d entries, and lost %+v", name, len(n.acknowledged[name]), loss)
				}
			}
		})
	}
}

func (n *node) churn(name string, random *rand.Rand) {
	for range 60 {
		if kept := len(n.acknowledged[name]) - 1; kept > 0 && random.IntN(8) == 0 {
			n.acknowledged[name] = n.acknowledged[name][:kept]
			n.term++
			_ = n.logs[name].TruncateFrom(uint64(kept) + 1) // A failure shows at the next write.
		}
		n.writeOrReopen(name, []int{100, 100, 600, 600, 5000, journal.MaxRecordBytes}[random.IntN(6)])
	}
}
