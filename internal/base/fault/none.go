//go:build !faults

// Package fault switches walls off, so that tests can show that `verify` and the
// monitor notice. It is used on both sides of the wall. Only a build with the
// tag `faults` has switches: in any other, the compiler removes what asks for one.
package fault

// Off reports whether a wall is switched off.
func Off(string) bool { return false }

// Environ is what a helper process must be given to have the same switches.
func Environ() []string { return []string{} }
