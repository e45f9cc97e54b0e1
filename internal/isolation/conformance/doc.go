// Package conformance is the one suite that every kind of isolation must pass,
// as root and as an ordinary user. Its tests run on the host; the program in
// the attempt folder runs inside the sandboxes that they start.
package conformance
