package kafka

import "github.com/millpond-log/millpond/internal/cluster/metadata"

// transactionAPIs are those of KIP-98 and KIP-890. Clients use the second protocol's versions once transaction.version says so.
var transactionAPIs = []handler{
	serve(0, 5, initProducerID).selfChecking().
		reading(text, i32, since(3, i64), since(3, i16)),
	// Later versions are only for Kafka's brokers.
	serve(0, 3, addPartitionsToTxn).selfChecking().
		reading(text, i64, i16, structs(text, array(i32))),
	serve(0, 4, addOffsetsToTxn).selfChecking().
		reading(text, i64, i16, text),
	serve(0, 6, txnOffsetCommit).selfChecking().
		reading(text, text, i64, i16, since(3, i32), since(3, text), since(3, text),
			structs(until(5, text), since(6, id128), structs(i32, i64, since(2, i32), text))),
	serve(0, 5, endTxn).selfChecking().
		reading(text, i64, i16, i8),
	// KIP-664
	serve(0, 0, describeProducers).selfChecking().needsLevel(metadata.LevelEpochBumps, 0).
		reading(structs(text, array(i32))),
	serve(0, 0, describeTransactions).selfChecking().needsLevel(metadata.LevelEpochBumps, 0).
		reading(array(text)),
	serve(0, 2, listTransactions).selfChecking().needsLevel(metadata.LevelEpochBumps, 0).
		reading(array(text), array(i64), since(1, i64), since(2, text)),
	serve(1, 2, writeTxnMarkers).selfChecking().needsLevel(metadata.LevelEpochBumps, 1).
		reading(structs(i64, i16, i8, structs(text, array(i32)), i32, since(2, i8))),
}
