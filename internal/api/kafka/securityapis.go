package kafka

// securityAPIs begin with the logins. The login type answers those, so these handlers see only a second one, or one on an open broker.
var securityAPIs = []handler{
	// KIP-43
	serve(0, 1, refuseHandshake).selfChecking().
		reading(text),
	// KIP-152
	serve(0, 2, refuseAuthenticate).selfChecking().
		reading(blob),
	// KIP-140
	serve(1, 3, describeACLs).selfChecking().
		reading(i8, text, i8, text, text, i8, i8),
	serve(1, 3, createACLs).selfChecking().
		reading(structs(i8, text, i8, text, text, i8, i8)),
	serve(1, 3, deleteACLs).selfChecking().
		reading(structs(i8, text, i8, text, text, i8, i8)),
	// KIP-546
	serve(0, 1, describeQuotas).selfChecking().
		reading(structs(text, i8, text), i8),
	// KIP-554
	serve(0, 0, describeCredentials).selfChecking().
		reading(structs(text)),
	serve(0, 0, alterCredentials).selfChecking().
		reading(structs(text, i8), structs(text, i8, i32, blob, blob)),
}
