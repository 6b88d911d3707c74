package metadata

import (
	"fmt"
	"testing"
)

func TestLeadersAreEvenAcrossTopics(t *testing.T) {
	eachNewTopic(t, func(t *testing.T, view *View, _ *Topic) {
		_, led := tally(view, view.Topics()...)
		expectEven(t, "all leaders", led, 1)
	})
}

func TestManyTopicsOfOneShapeFavourNoBroker(t *testing.T) {
	r := found(t, make([]string, 7)...)
	for i := range 70 {
		r.accept(create(fmt.Sprint("t", i), 4, 3))
	}
	held, led := tally(r.View(), r.View().Topics()...)
	expectEven(t, "all leaders", led, 1)
	expectEven(t, "all replicas", held, 2)
}
