//go:build release

package main

// The last release has no tiered storage, and lacks what its suite imports.
var (
	tierWorkloads []workload
	tierTargets   []target
)
