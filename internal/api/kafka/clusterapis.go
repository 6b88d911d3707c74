package kafka

import "github.com/millpond-log/millpond/internal/cluster/metadata"

// clusterAPIs administer topics and brokers.
var clusterAPIs = []handler{
	// KIP-4
	serve(2, 7, createTopics).selfChecking().
		reading(structs(text, i32, i16, structs(i32, array(i32)), structs(text, text)), i32, i8),
	// KIP-4
	serve(1, 6, deleteTopics).selfChecking().
		reading(until(5, array(text)), since(6, structs(text, id128)), i32),
	// KIP-107
	serve(0, 2, deleteRecords).selfChecking().
		reading(structs(text, structs(i32, i64)), i32),
	// KIP-195
	serve(0, 3, createPartitions).selfChecking().
		reading(structs(text, i32, structs(array(i32))), i32, i8),
	// KIP-700
	serve(0, 2, describeCluster).selfChecking().
		reading(i8, since(1, i8), since(2, i8)),
	// KIP-966
	pipeline(0, 0, describeTopicPartitions).selfChecking().
		reading(structs(text), i32, nullable(text, i32)),
	// KIP-455
	serve(0, 1, alterReassignments).selfChecking().needsLevel(metadata.LevelAssignments, 0).
		reading(i32, since(1, i8), structs(text, structs(i32, array(i32)))),
	// KIP-455
	serve(0, 0, listReassignments).selfChecking().
		reading(i32, structs(text, array(i32))),
	// KIP-183
	serve(0, 2, electLeaders).selfChecking().
		reading(since(1, i8), structs(text, array(i32)), i32),
	// KIP-113
	serve(1, 5, describeLogDirs).selfChecking().
		reading(structs(text, array(i32))),
	// KIP-113
	serve(1, 2, alterReplicaLogDirs).selfChecking().
		reading(structs(text, structs(text, array(i32)))),
	// KIP-595
	serve(0, 2, describeQuorum).selfChecking().
		reading(structs(text, structs(i32))),
	// KIP-584
	serve(0, 2, updateFeatures).selfChecking().
		reading(i32, structs(text, i16, i8), since(1, i8)),
	// KIP-631
	serve(0, 0, unregisterBroker).selfChecking().
		reading(i32),
}
