package wall

import "bytes"

// ScriptHead is how much of a file the kernel reads to find its #! line.
const ScriptHead = 256

// Interpreter returns the program that a file's first bytes name, if they are a #! line.
func Interpreter(head []byte) (string, bool) {
	line, ok := bytes.CutPrefix(head, []byte("#!"))
	if !ok {
		return "", false
	}
	line = bytes.TrimLeft(line, " \t")
	if end := bytes.IndexAny(line, " \t\n\x00"); end >= 0 {
		line = line[:end]
	}
	return string(line), true
}
