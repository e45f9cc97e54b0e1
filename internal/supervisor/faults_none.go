//go:build !faults

package supervisor

// These steps do something only in the tests' build: see package fault.

func (*Sandbox) weakenPolicy() error { return nil }
func (*Sandbox) weakenSpec() error   { return nil }
