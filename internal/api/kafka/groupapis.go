package kafka

import "github.com/millpond-log/millpond/internal/cluster/metadata"

// groupAPIs are those of consumer groups and their offsets.
var groupAPIs = []handler{
	serve(0, 6, findCoordinator).selfChecking().
		reading(until(3, text), since(1, i8), since(4, array(text))),
	serve(0, 9, joinGroup).selfChecking().
		reading(text, i32, since(1, i32), text, since(5, text), text, structs(text, blob), since(8, text)),
	serve(0, 5, syncGroup).selfChecking().
		reading(text, i32, text, since(3, text), since(5, text), since(5, text), structs(text, blob)),
	serve(0, 4, heartbeat).selfChecking().
		reading(text, i32, text, since(3, text)),
	serve(0, 5, leaveGroup).selfChecking().
		reading(text, until(2, text), since(3, structs(text, text, since(5, text)))),
	// KIP-848
	serve(0, 1, consumerGroupHeartbeat).selfChecking().needsLevel(metadata.LevelConsumerGroups, 0).
		reading(text, text, i32, text, text, i32, array(text), since(1, text), text, structs(id128, array(i32))),
	serve(0, 1, consumerGroupDescribe).selfChecking().
		reading(array(text), i8),
	serve(2, 10, offsetCommit).selfChecking().
		reading(text, i32, text, since(7, text), until(4, i64), structs(until(9, text), since(10, id128), structs(i32, i64, since(6, i32), text))),
	serve(1, 10, offsetFetch).selfChecking().
		reading(until(7, text), until(7, structs(text, array(i32))),
			since(8, structs(text, since(9, text), since(9, i32), structs(until(9, text), since(10, id128), array(i32)))), since(7, i8)),
	serve(0, 6, describeGroups).selfChecking().
		reading(array(text), since(3, i8)),
	serve(0, 5, listGroups).selfChecking().
		reading(since(4, array(text)), since(5, array(text))),
	// KIP-229
	serve(0, 3, deleteGroups).selfChecking().
		reading(array(text)),
	// KIP-496
	serve(0, 0, offsetDelete).selfChecking().
		reading(text, structs(text, structs(i32))),
}
