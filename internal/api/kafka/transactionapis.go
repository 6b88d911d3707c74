package kafka

// transactionAPIs are those of KIP-98, without KIP-890's new epoch for each transaction.
var transactionAPIs = []handler{
	serve(0, 4, initProducerID).selfChecking().
		reading(text, i32, since(3, i64), since(3, i16)),
	serve(0, 3, addPartitionsToTxn).selfChecking().
		reading(text, i64, i16, structs(text, array(i32))),
	serve(0, 3, addOffsetsToTxn).selfChecking().
		reading(text, i64, i16, text),
	serve(0, 3, txnOffsetCommit).selfChecking().
		reading(text, text, i64, i16, since(3, i32), since(3, text), since(3, text), structs(text, structs(i32, i64, since(2, i32), text))),
	serve(0, 3, endTxn).selfChecking().
		reading(text, i64, i16, i8),
}
