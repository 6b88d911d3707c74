package tier_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
)

const every = 10 * time.Second

// renew gives each claim a turn in each round, and counts the turns after which one could delete.
func renew(t *testing.T, rounds int, claims ...*tier.Claim) (deleting int) {
	for range rounds {
		for _, c := range claims {
			testkit.Must(t, c.Renew(t.Context(), "", nil))
			if c.MayDelete() {
				deleting++
			}
		}
		time.Sleep(every)
	}
	return deleting
}

func TestRivalsDeleteNothingUntilTheOperatorHasRemovedTheirNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memstore.Store)
		original, twin := tier.NewClaim(store, "c/", 1, every), tier.NewClaim(store, "c/", 1, every)
		if early, later := renew(t, 6, original), renew(t, 2, original); early != 0 || later != 2 {
			t.Fatalf("a broker alone could delete %d times in its first minute, and %d times after it", early, later)
		}
		if deleting := renew(t, 20, twin, original); deleting != 0 {
			t.Errorf("rivals could delete %d times", deleting)
		}
		other := tier.NewClaim(store, "c/", 2, every)
		if deleting := renew(t, 20, original, other); deleting != 0 || other.Contested() == nil {
			t.Errorf("after the rival had stopped, the cluster could delete %d times, and says %v", deleting, other.Contested())
		}
		testkit.Must(t, store.Delete(t.Context(), "c/contested"))
		if deleting := renew(t, 1, original, other); deleting != 2 {
			t.Errorf("without the notice, %d brokers could delete", deleting)
		}
	})
}

func TestARestartedBrokerIsNotItsOwnRival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memstore.Store)
		for range 5 {
			renew(t, 1, tier.NewClaim(store, "c/", 1, every))
		}
		last, restarted := store.Objects()["c/brokers/1"], tier.NewClaim(store, "c/", 1, every)
		store.Intercept(func(_ context.Context, op memstore.Op, name string, do func() error) error {
			if op == memstore.Put && name == "c/brokers/1" {
				return errors.New("busy")
			}
			return do()
		})
		for range 5 {
			if restarted.Renew(t.Context(), "", nil) == nil {
				t.Fatal("a claim held without its marker")
			}
		}
		store.Intercept(nil)
		for range 5 {
			renew(t, 1, restarted)
			testkit.Must(t, store.Put(t.Context(), "c/brokers/1", last)) // Each attempt of the last run arrives late.
		}
		if deleting := renew(t, 8, restarted); deleting == 0 || restarted.Contested() != nil {
			t.Errorf("it could delete %d times, and says %v", deleting, restarted.Contested())
		}
	})
}

func TestAStoreThatIsSwappedForAnEmptyOneIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memstore.Store)
		first, second := tier.NewClaim(store, "c/", 1, every), tier.NewClaim(store, "c/", 2, every)
		testkit.Must(t, second.Renew(t.Context(), "", nil), first.Renew(t.Context(), "", []int32{2}), first.Anchor(t.Context()), first.Confirm(t.Context()))
		for name := range store.Objects() {
			testkit.Must(t, store.Delete(t.Context(), name))
		}
		if first.Confirm(t.Context()) == nil || first.Failure() == nil || first.Renew(t.Context(), "c", nil) == nil || len(store.Objects()) > 0 {
			t.Error("the empty store is being used")
		}
	})
}
