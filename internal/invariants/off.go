//go:build !invariants && !race

package invariants

// Enabled says whether this build checks its invariants.
const Enabled = false
