package peer

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestANodeIsFoundAtWhicheverOfItsAddressesIsRight(t *testing.T) {
	for _, suggestionIsRight := range []bool{false, true} {
		network, _ := connect(t, current, hello(1, "ours", 1))
		registered, suggested := network.Addresses()[2], testkit.AnyPort
		if suggestionIsRight {
			registered, suggested = suggested, registered
		}
		network.Suggest(map[int32]string{2: suggested})
		network.SetAddress(2, registered)
		if _, err := network.Call(t.Context(), 2, Control, &peerpb.Call{}); (err == nil) != suggestionIsRight {
			t.Errorf("the first call got %v", err)
		}
		expectEcho(t, network, Control, 1)
		expectEcho(t, network, Bulk, 2)
	}
}

func TestOnlyARegisteredNodeIsKnownOnceItHasHungUp(t *testing.T) {
	network := NewNetwork(hello(1, "ours", 1), nil)
	defer network.Close()
	want := func(second, third string) {
		t.Helper()
		if got := network.Addresses(); got[2] != second || got[3] != third || (third == "" && len(got) > 1) {
			t.Errorf("the addresses are %v, want %q and %q", got, second, third)
		}
	}
	network.SetAddress(2, "registered:1")
	impostorLeaves, refusedLeaves := network.calledFrom(2, "impostor:1"), network.calledFrom(3, "refused:1")
	want("impostor:1", "refused:1")
	ownerLeaves := network.calledFrom(2, "registered:1")
	secondLaneLeaves := network.calledFrom(2, "impostor:1")
	want("registered:1", "refused:1")
	for _, hangUp := range []func(){impostorLeaves, refusedLeaves, ownerLeaves, secondLaneLeaves} {
		hangUp()
	}
	want("registered:1", "")
}
