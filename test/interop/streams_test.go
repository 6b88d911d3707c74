//go:build interop

package interop

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestStreamsCountsWordsExactlyOnceThroughKills(t *testing.T) {
	f := newFixture(t)
	f.createTopic("lines", 2)
	f.createTopic("counts", 2)
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	w := &wordCount{fixture: f, random: rand.New(rand.NewPCG(seed, 0)), want: map[string]int{}}

	app := spawn(t, java(t, "WordCount", f.bootstrap, tempDir(t)))
	w.write()
	w.await(app)

	w.writeUntilInTransaction(app)
	killed := f.killLeader("counts", 0)
	w.write()
	w.await(app)
	f.revive(killed)

	// A successor with no local state must abort what is open, and restore the counts from the changelog.
	w.writeUntilInTransaction(app)
	app.Kill()
	app = spawn(t, java(t, "WordCount", f.bootstrap, tempDir(t)))
	w.write()
	w.await(app)
}

type wordCount struct {
	*fixture
	random *rand.Rand
	want   map[string]int
}

func (w *wordCount) write() {
	text := make([]string, 100)
	for i := range text {
		words := make([]string, 5)
		for j := range words {
			words[j] = fmt.Sprint("word", w.random.IntN(20))
			w.want[words[j]]++
		}
		text[i] = strings.Join(words, " ")
	}
	w.produceValues("lines", text)
}

// writeUntilInTransaction returns while the application is at work, so that a kill has something to break.
func (w *wordCount) writeUntilInTransaction(app *child) {
	app.await(w.t, "an open transaction", func() error {
		w.write()
		open, err := w.client.ListTransactions(w.context())
		if err == nil && len(open) == 0 {
			err = errors.New("there is none")
		}
		return err
	})
}

// await waits for the right totals. On the way, each word's counts must go 1, 2, 3 with no repeat and no gap.
func (w *wordCount) await(app *child) {
	w.t.Helper()
	app.await(w.t, "every word to be counted", func() error {
		got := map[string]int{}
		for _, record := range w.read("counts") {
			word := string(record.Key)
			got[word]++
			if string(record.Value) != strconv.Itoa(got[word]) || got[word] > w.want[word] {
				w.t.Fatalf("count number %d of %q is %s; the word was written %d times", got[word], word, record.Value, w.want[word])
			}
		}
		if !maps.Equal(got, w.want) {
			return fmt.Errorf("got %v, want %v", got, w.want)
		}
		return nil
	})
}
