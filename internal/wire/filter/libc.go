//go:build !cgo

package filter

import "gvisor.dev/gvisor/pkg/seccomp"

// Libc is the rules that come first in a jail's own filter. A build without cgo needs none.
func Libc() []seccomp.RuleSet { return nil }
