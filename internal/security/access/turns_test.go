package access

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestAHostThatSendsManyLoginsDelaysAnotherByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, release := newTurns(1), make(chan struct{})
		var logins sync.WaitGroup
		var order []string
		login := func(who, address string) {
			logins.Go(func() { queue.take(t.Context(), address, func() { <-release; order = append(order, who) }) })
			synctest.Wait()
		}
		for i := range 2 * maxWaitingOfHost {
			login("guesser", fmt.Sprintf("[2001:db8::%x]:%d", i, i))
		}
		login("user", "[2001:db8:0:1::1]:1")
		close(release)
		logins.Wait()
		if place := slices.Index(order, "user"); place != 1 || len(order) != maxWaitingOfHost+1 || len(queue.hosts)+queue.waiting != 0 {
			t.Errorf("the user had place %d of %d, and %d hosts are left", place, len(order), len(queue.hosts))
		}
	})
}

func TestTheLoginsThatWaitAreBounded(t *testing.T) {
	queue := newTurns(1)
	for i := range maxWaiting {
		if queue.join(hostOf(fmt.Sprintf("[::ffff:10.0.%d.%d]:1", i/256, i%256))) == nil {
			t.Fatalf("no room for host %d", i)
		}
	}
	if queue.take(t.Context(), "127.0.0.1:1", func() {}) || len(queue.hosts) != maxWaiting {
		t.Errorf("one too many was taken, or left a line among the %d", len(queue.hosts))
	}
}
