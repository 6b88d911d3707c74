//go:build !release

package main

import "time"

var tierWorkloads = []workload{
	{
		name: "tier-rates", suite: tierSuite, about: "1 KiB records to 6 partitions with and without tiering to SeaweedFS, and cold reads of them",
		duration: produceRun, overhead: 150 * time.Second, alone: measureTierRates, once: true,
	},
	{
		name: "tier-growth", suite: tierSuite, about: "five restarts, seeks by time and replacements of a broker, with two amounts of data in SeaweedFS (-remote)",
		overhead: 2 * time.Minute, alone: measureTierGrowth, once: true,
	},
}

var tierTargets = []target{
	tieringCost(atOffered, acknowledgedRate, bound{atLeast, 0.8}), tieringCost(atOffered, storedRate, bound{}),
	tieringCost(unthrottled, acknowledgedRate, bound{}), tieringCost(unthrottled, storedRate, bound{}),
	{work: storeCPU + unthrottled, of: ours("tier-rates", storeCPU+unthrottled)},
	coldShare(overGRPC, nearby), coldShare(overKafka, nearby), coldShare(overGRPC, distant), coldShare(overKafka, distant),
	ceiling(seekRequests, ours("tier-growth", seekRequests), 3),
	remoteGrowth(restartTime), remoteGrowth(restartMemory), remoteGrowth(loadMemory), remoteGrowth(replaceTime),
}

func tieringCost(load, rate string, b bound) target {
	without := yardstick{"Without tiering", ours("tier-rates", acknowledgedRate+load+untiered)}
	return target{"Tiered produce, " + rate + load, ours("tier-rates", rate+load), without, b}
}

func coldShare(protocol, distance string) target {
	figure := remoteReadRate + protocol + distance
	return target{figure, ours("tier-rates", figure), yardstick{"The store's", ours("tier-rates", storeReadRate+distance)}, bound{atLeast, 0.7}}
}

func remoteGrowth(figure string) target {
	tenth := yardstick{"A tenth of the remote data", ours("tier-growth", figure+atSmall)}
	return target{"Tiered, " + figure, ours("tier-growth", figure+atLarge), tenth, bound{atMost, 1.2}}
}
