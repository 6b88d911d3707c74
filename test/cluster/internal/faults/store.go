package faults

import "github.com/millpond-log/millpond/test/cluster/sim"

// These steps harm the object store, and are all in one lane. They need a simulated cluster.

var storeFaults = []Kind{StoreDown, StoreFull, StoreStalled, StoreSlow, StoreLossy, StoreLate}

// breakStore has one broker, or all, meet the step's fault.
func (t *turn) breakStore() error {
	if fault := sim.StoreFault(t.step.Kind); t.random.IntN(3) == 0 {
		t.sim.Store().Break(fault, t.victim())
	} else {
		t.victims = t.IDs()
		t.sim.Store().Break(fault)
	}
	t.linger()
	t.sim.Store().Heal()
	return nil
}

// beginOutage leaves the store broken for every broker, so that no more records leave their disks.
func (t *turn) beginOutage() error {
	fault := pick(t.random, []sim.StoreFault{sim.StoreDown, sim.StoreStalled, sim.StoreStalled, sim.StoreFull})
	t.victims, t.step.Kind = t.IDs(), StoreOutage+":"+Kind(fault)
	t.sim.Store().Break(fault)
	return nil
}
