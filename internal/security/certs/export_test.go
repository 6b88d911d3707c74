package certs

// Reload is one round of Follow.
func (s *Store) Reload() { s.reload() }
