package session

import (
	"bytes"
	"regexp"
	"sync"
)

// DetachKeys names what detaches, for people.
const DetachKeys = `Ctrl-\ then d`

// A program can have the terminal spell keys as escape sequences, and report their release.
var (
	firstKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\x1c|\x1b\[92(:\d*)*;(5|69|133|197)(:1)?u|\x1b\[27;5;92~`)
	})
	secondKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(d|\x1b\[100(;(1|129)?(:1)?(;100)?)?u)`) })
	noKey     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\x1b\[[\d:]+;\d+:3u|\x1b\[574\d\d(;[\d:]+)?u)*`) })
)

// Keys finds the keys that detach in what is typed. It holds the first back until it knows the next.
type Keys struct{ held []byte }

// Filter returns what is for the command, and whether the keys were among typed. What follows them is dropped.
func (k *Keys) Filter(typed []byte) (pass []byte, detach bool) {
	for len(typed) > 0 {
		if k.held != nil {
			between := noKey().Find(typed)
			if k.held, typed = append(k.held, between...), typed[len(between):]; len(typed) == 0 {
				break
			}
			if secondKey().Match(typed) {
				k.held = nil
				return pass, true
			}
			pass = append(pass, k.Release()...)
		}
		at := firstKey().FindIndex(typed)
		if at == nil {
			return append(pass, typed...), false
		}
		pass, k.held, typed = append(pass, typed[:at[0]]...), bytes.Clone(typed[at[0]:at[1]]), typed[at[1]:]
	}
	return pass, false
}

// Holds reports whether the first key is held back.
func (k *Keys) Holds() bool { return k.held != nil }

// Release gives up waiting for the second key, and returns what was held back.
func (k *Keys) Release() []byte {
	held := k.held
	k.held = nil
	return held
}
