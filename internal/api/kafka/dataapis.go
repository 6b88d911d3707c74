package kafka

// dataAPIs write and read records, and say where.
var dataAPIs = []handler{
	pipeline(0, 13, describeMetadata).selfChecking().
		reading(structs(since(10, id128), text), since(4, i8), since(8, until(10, i8)), since(8, i8)),
	pipeline(0, 13, produce).selfChecking().
		reading(since(3, text), i16, i32, structs(until(12, text), since(13, id128), structs(i32, blob))),
	serve(4, 18, fetch).selfChecking().
		reading(until(14, i32), i32, i32, i32, i8, since(7, i32), since(7, i32),
			structs(until(12, text), since(13, id128), structs(i32, since(9, i32), i64, since(12, i32), since(5, i64), i32)),
			since(7, structs(until(12, text), since(13, id128), array(i32))), since(11, text)),
	serve(1, 11, listOffsets).selfChecking().
		reading(i32, since(2, i8), structs(text, structs(i32, since(4, i32), i64)), since(10, i32)),
	// KIP-101, KIP-320
	serve(2, 4, offsetForLeaderEpoch).selfChecking().
		reading(since(3, i32), structs(text, structs(i32, i32, i32))),
}
