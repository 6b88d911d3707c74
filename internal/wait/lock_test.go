package wait_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

func TestVirtualTimePassesWhileALockIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock wait.Lock
		var holders sync.WaitGroup
		began := time.Now()
		for range 10 {
			holders.Go(func() {
				lock.Lock()
				defer lock.Unlock()
				if lock.TryLock() {
					t.Error("took a lock that is held")
				}
				time.Sleep(time.Second)
			})
		}
		holders.Wait()
		if took := time.Since(began); took != 10*time.Second || !lock.TryLock() {
			t.Errorf("ten holders of a second each took %v, or left it locked", took)
		}
	})
}
