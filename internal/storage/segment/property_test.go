package segment

import (
	"fmt"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// On a failure rapid prints its seed, and the shortest history that shows it.
func TestRandomHistoriesWithPowerCutsMatchTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			t: t, path: "/log", journalled: rapid.IntRange(0, 3).Draw(t, "journalled") > 0,
			segmentBytes: rapid.SampledFrom([]int64{1, 3000, 200_000}).Draw(t, "segmentBytes"),
			config: PoolConfig{
				MaxOpenFiles:   rapid.IntRange(1, 4).Draw(t, "maxOpenFiles"),
				TailCacheBytes: rapid.SampledFrom([]int64{0, 2000, 1 << 20}).Draw(t, "cacheBytes"),
			},
		}
		w.boot(faultfs.NewDisk(rapid.Uint64().Draw(t, "seed")))
		w.startJournal()
		defer w.close()
		for range rapid.IntRange(10, 60).Draw(t, "steps") {
			cut := rapid.IntRange(0, 7).Draw(t, "cut") == 7
			if cut {
				w.disk.PowerCutAtCall(rapid.IntRange(1, 12).Draw(t, "call"))
			}
			_ = w.randomStep(t)
			if cut {
				w.recover()
			} else if w.log != nil {
				w.randomRead(t)
				w.check()
			}
		}
	})
}

func (w *world) randomStep(t *rapid.T) error {
	m := &w.before
	index := func(from, to uint64) uint64 { return rapid.Uint64Range(from, to).Draw(t, "index") }
	if w.log == nil {
		return w.create(index(0, 50))
	}
	sizes := rapid.OneOf(rapid.IntRange(0, 1500), rapid.SampledFrom([]int{0, 20_000, 70_000}))
	switch rapid.SampledFrom([]string{
		"append", "append", "checkpoint", "sync", "truncate", "drop", "roll", "append", "term", "restart", "reset", "create", "remove",
		"append and sync", "append and sync", "recycle",
	}).Draw(t, "step") {
	case "term":
		w.term++
	case "sync":
		return w.sync(index(0, m.lastIndex()+1))
	case "append and sync":
		if err := w.append(sizes.Draw(t, "size")); err != nil {
			return err
		}
		return w.sync(maxIndex)
	case "recycle":
		return w.recycle()
	case "roll":
		return w.roll()
	case "truncate":
		return w.truncate(index(m.checkpointed()+1, m.lastIndex()+1))
	case "checkpoint":
		if m.checkpointed() < m.lastIndex() {
			return w.checkpoint(index(m.checkpointed()+1, m.lastIndex()))
		}
	case "drop":
		if len(m.firsts) > 1 {
			n := rapid.IntRange(1, len(m.firsts)-1).Draw(t, "segments")
			if err := w.checkpoint(m.firsts[n] - 1); err != nil {
				return err
			}
			return w.drop(n)
		}
	case "restart":
		return w.restart()
	case "reset":
		return w.reset(index(0, m.lastIndex()+5))
	case "create":
		return w.create(index(0, 50))
	case "remove":
		return w.remove()
	}
	return w.append(rapid.SliceOfN(sizes, 1, 6).Draw(t, "sizes")...)
}

func (w *world) randomRead(t *rapid.T) {
	if m := &w.before; len(m.entries) > 0 {
		from := rapid.Uint64Range(m.base.Index+1, m.lastIndex()).Draw(t, "from")
		to := rapid.Uint64Range(from, m.lastIndex()).Draw(t, "to")
		wantEntries(t, w.log, m.between(from, to), rapid.IntRange(0, 100_000).Draw(t, "maxBytes"))
	}
}

// labelled says which of many runs failed.
type labelled struct {
	*testing.T
	label string
}

func (l labelled) Fatalf(format string, args ...any) {
	l.Helper()
	l.T.Fatalf(l.label+": "+format, args...)
}

func TestAPowerCutOrKillAtEveryStepKeepsWhatWasSynced(t *testing.T) {
	// Each operation starts from entries 11 to 20 in the segments 11, 14, 17
	// and 20, with the first two checkpointed and entry 20 not synced.
	prepare := func(w *world) {
		testkit.Must(w.t, w.create(10), w.append(900, 900, 900, 900, 900, 900, 900, 900, 900, 900), w.checkpoint(13), w.checkpoint(16))
	}
	operations := map[string]func(*world) error{
		"create over a log":        func(w *world) error { return w.create(13) },
		"append":                   func(w *world) error { return w.append(700, 0, 700) },
		"append across segments":   func(w *world) error { return w.append(2000, 3000, 900) },
		"sync":                     func(w *world) error { return w.sync(20) },
		"roll":                     (*world).roll,
		"truncate":                 func(w *world) error { return w.truncate(20) },
		"truncate across segments": func(w *world) error { return w.truncate(18) },
		"first checkpoint":         func(w *world) error { return w.checkpoint(20) },
		"rewritten checkpoint":     func(w *world) error { return w.checkpoint(16) },
		"retention":                func(w *world) error { return w.drop(2) },
		"reset":                    func(w *world) error { return w.reset(40) },
		"reset to a used name":     func(w *world) error { return w.reset(13) },
		"open":                     (*world).restart,
		"remove":                   (*world).remove,
	}
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) { crashAtEveryStep(t, false, prepare, operation) })
	}
}

func TestAPowerCutOrKillAtEveryStepKeepsWhatOnlyTheJournalHas(t *testing.T) {
	// Each operation starts from entries 11 to 19 in the segments 11 and 14, with the first checkpointed.
	// Entries 14 to 17 fill the journal's first file, 18 is in its second, and 19 is not synced.
	prepare := func(w *world) {
		testkit.Must(w.t, w.create(10), w.append(900, 900, 900), w.roll(), w.checkpoint(13))
		for range 5 {
			testkit.Must(w.t, w.append(300), w.sync(maxIndex))
		}
		testkit.Must(w.t, w.append(300))
		held, err := journal.Read(w.device.Raw(), journalDir, true)
		if err != nil || len(held[0].Records["log"]) != 4 || len(held[1].Records["log"]) != 1 {
			w.t.Fatalf("the journal holds %+v, %v", held, err)
		}
	}
	inTurn := func(steps ...func(*world) error) func(*world) error {
		return func(w *world) (err error) {
			for i := 0; i < len(steps) && err == nil; i++ {
				err = steps[i](w)
			}
			return err
		}
	}
	commit := func(w *world) error { return w.sync(maxIndex) }
	// The new entry lies where an old one did, and only its segment is synced.
	overwrite := inTurn(func(w *world) error { return w.append(journal.MaxRecordBytes) }, commit)
	operations := map[string]func(*world) error{
		"commit":     commit,
		"recycle":    inTurn((*world).recycle, commit),
		"large":      overwrite,
		"checkpoint": func(w *world) error { return w.checkpoint(18) },
		"truncate":   inTurn(func(w *world) error { return w.truncate(16) }, overwrite),
		"reset":      inTurn(func(w *world) error { return w.reset(13) }, overwrite),
		"create":     inTurn(func(w *world) error { return w.create(13) }, overwrite),
		"remove":     (*world).remove,
		"replay":     (*world).restart,
	}
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) { crashAtEveryStep(t, true, prepare, operation) })
	}
}

func crashAtEveryStep(t *testing.T, journalled bool, prepare func(*world), operation func(*world) error) {
	for call, finished := 1, false; !finished; call++ {
		for i := range 12 {
			seed := uint64(100*call + i)
			w := &world{t: labelled{t, fmt.Sprintf("call %d, seed %d", call, seed)}, path: "/logs/log", segmentBytes: 2500, journalled: journalled}
			w.boot(faultfs.NewDisk(seed))
			w.startJournal()
			prepare(w)
			if i%3 == 0 {
				w.killAtCall(call)
				_ = operation(w)
				w.recoverFromKill()
			} else {
				w.disk.PowerCutAtCall(call)
				finished = operation(w) == nil && !w.disk.IsCut()
				w.recover()
			}
			w.goOn()
		}
	}
}

// goOn checks that what was recovered takes writes and keeps them.
func (w *world) goOn() {
	if w.log == nil {
		testkit.Must(w.t, w.create(5))
	}
	testkit.Must(w.t, w.append(100), w.sync(maxIndex))
	w.recover()
	w.close()
}

func TestAnInterruptedRemoveNeverLeavesAShorterLog(t *testing.T) {
	const path = "/log"
	for seed := range uint64(150) {
		w := &world{t: labelled{t, fmt.Sprint("seed ", seed)}, path: path, segmentBytes: 1}
		w.boot(faultfs.NewDisk(seed))
		testkit.Must(w.t, w.create(0), w.append(1, 1, 1), w.sync(3))
		// All is removed by then, and the least of it is durable.
		w.disk.FailWhen(func(op faultfs.Op, synced string) error {
			if op == faultfs.OpSyncDir && synced == filepath.Dir(path) {
				return w.disk.PowerCut()
			}
			return nil
		})
		testkit.WantError(w.t, w.remove(), faultfs.ErrPowerCut)
		w.recover()
		w.close()
	}
}
