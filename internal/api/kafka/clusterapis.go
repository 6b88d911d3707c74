package kafka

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
}
