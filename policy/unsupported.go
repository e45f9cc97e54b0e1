package policy

// unsupported lists what the format can say but nothing enforces. Validate
// refuses these, so that no accepted key is silently ignored.
var unsupported = []struct {
	key, what string
	used      func(*Policy) bool
}{
	{"isolation", "microvm isolation", func(p *Policy) bool { return p.Isolation == MicroVM }},
}
