package kafka

// configAPIs read and change settings.
var configAPIs = []handler{
	// KIP-133
	serve(1, 4, describeConfigs).selfChecking().
		reading(structs(i8, text, array(text)), i8, since(3, i8)),
	serve(0, 2, alterConfigs).selfChecking().
		reading(structs(i8, text, structs(text, text)), i8),
	// KIP-339
	serve(0, 1, incrementalAlterConfigs).selfChecking().
		reading(structs(i8, text, structs(text, i8, text)), i8),
	// KIP-1142
	serve(0, 1, listConfigResources).selfChecking().
		reading(since(1, array(i8))),
}
