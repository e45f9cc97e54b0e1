// Package typescript turns one execution's TypeScript into JavaScript, and checks no types.
// It runs inside the wall, as a child of the context's Node, so no code can exhaust the daemon with it.
package typescript

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/evanw/esbuild/pkg/api"
)

// Main reads the code from its standard input. It prints the JavaScript, or fails with the first error.
func Main() {
	code, err := io.ReadAll(os.Stdin)
	if err == nil {
		code, err = transpile(string(code))
	}
	if err == nil {
		_, err = os.Stdout.Write(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func transpile(code string) ([]byte, error) {
	result := api.Transform(code, api.TransformOptions{
		Loader: api.LoaderTS, Charset: api.CharsetUTF8, Engines: []api.Engine{{Name: api.EngineNode, Version: "20"}},
		// An import that this execution does not use, a later one may.
		TsconfigRaw: `{"compilerOptions": {"verbatimModuleSyntax": true}}`,
	})
	if len(result.Errors) == 0 {
		return result.Code, nil
	}
	first := result.Errors[0]
	if first.Location == nil {
		return nil, errors.New(first.Text)
	}
	return nil, fmt.Errorf("%s, in line %d: %.200s", first.Text, first.Location.Line, first.Location.LineText)
}
