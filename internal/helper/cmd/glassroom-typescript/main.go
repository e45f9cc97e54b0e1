// Command glassroom-typescript turns the interpreter's TypeScript into JavaScript.
package main

import "github.com/glassroom-sandbox/glassroom/internal/guest/typescript"

func main() { typescript.Main() }
