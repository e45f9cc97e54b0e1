//go:build !cgo

package jailed

import "syscall"

// OnEveryThread makes a system call that would otherwise change only the thread that calls it.
func OnEveryThread(number, a, b uintptr) error {
	if _, _, errno := syscall.AllThreadsSyscall6(number, a, b, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
