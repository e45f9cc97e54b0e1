// Package answer is what the helper that asks AWS tells the broker, which links none of the SDK. It runs on the host.
package answer

// FD is where the helper writes. It is not standard output, where a program's other init functions may print.
const FD = 3

// Answer is a secret, or why there is none.
type Answer struct {
	Value  []byte // a secret may be binary
	Error  string
	Absent bool
}
