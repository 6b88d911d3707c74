// Package kinded makes errors that match others with errors.Is, without repeating their text.
package kinded

type kinded struct {
	message string
	kinds   []error
}

func (e *kinded) Error() string   { return e.message }
func (e *kinded) Unwrap() []error { return e.kinds }

// New returns an error that says message and matches each of kinds.
func New(message string, kinds ...error) error { return &kinded{message, kinds} }
