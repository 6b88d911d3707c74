package liveness

import (
	"slices"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// Reaches lists the nodes that are alive, this one included, for the other nodes' MissingLinks.
func (d *Detector) Reaches() []int32 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	nodes := append(make([]int32, 0, len(d.nodes)+1), d.Self.Node)
	for node, view := range d.nodes {
		if view.alive {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// MissingLinks counts the nodes that a member cannot both call and be called by. It is known
// only for one that says whom it reaches. Of the others, one that does not say is taken to reach it.
func (d *Detector) MissingLinks(of statemachine.Member) (missing int, known bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	count := func(other int32) {
		out, _ := d.reaches(of.Node, other)
		if back, says := d.reaches(other, of.Node); !out || (says && !back) {
			missing++
		}
	}
	count(d.Self.Node)
	for other := range d.nodes {
		count(other)
	}
	_, known = d.reaches(of.Node, of.Node)
	return missing, known
}

func (d *Detector) reaches(from, to int32) (reaches, known bool) {
	if from == d.Self.Node {
		return to == from || (d.nodes[to] != nil && d.nodes[to].alive), true
	}
	view := d.nodes[from]
	if view == nil || !view.alive || len(view.reaches) == 0 {
		return false, false
	}
	return slices.Contains(view.reaches, to), true
}
