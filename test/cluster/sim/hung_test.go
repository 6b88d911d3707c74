package sim_test

import (
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// goroutinesIn counts the goroutines of the caller's bubble that are in a function.
func goroutinesIn(function string) (count int) {
	buffer := make([]byte, 32<<20)
	stacks := strings.Split(string(buffer[:runtime.Stack(buffer, true)]), "\n\n")
	bubble := regexp.MustCompile(`synctest bubble \d+`)
	own := bubble.FindString(stacks[0])
	for _, stack := range stacks {
		if strings.Contains(stack, function) && bubble.FindString(stack) == own {
			count++
		}
	}
	return count
}

func TestAHungDiskDoesNotCollectTheAppendsThatAreSentAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		recordBytes, most int
		sleeps            bool
	}{
		"large": {100_000, 1, false},
		"small": {10, 8, false},
		// A leader that wakes asks about its last entry, in an empty append that waits for the same sync.
		"large, from a leader that sleeps": {100_000, 1 + 8, true},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
				d := c.Connect(client.Config{})
				d.Create("orders", 1)
				d.AwaitHealth()
				leader := c.Leader("orders", 0)
				hung := c.IDs(leader)[0]
				c.SlowDisk(hung, time.Hour)
				d.Send(client.Record{Topic: "orders", Value: make([]byte, tc.recordBytes)})
				// A broken connection has an append sent again sooner than its timeout.
				for range 20 {
					c.CutCalls(leader, hung)
					time.Sleep(2 * time.Second)
					c.HealAll()
					time.Sleep(time.Second)
					if !tc.sleeps {
						d.Send(client.Record{Topic: "orders"})
					}
				}
				if blocked := goroutinesIn(".handleAppend("); blocked == 0 || blocked > tc.most {
					t.Errorf("%d appends wait for the disk, want 1 to %d", blocked, tc.most)
				}
				c.HealDisk(hung)
				d.AwaitHealth()
			})
		})
	}
}
