package kafka

// securityAPIs begin with the logins. The login type answers those, so these handlers see only a second one, or one on an open broker.
var securityAPIs = []handler{
	// KIP-43
	serve(0, 1, refuseHandshake).selfChecking().
		reading(text),
	// KIP-152
	serve(0, 2, refuseAuthenticate).selfChecking().
		reading(blob),
}
