//go:build integration

package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

func TestServeToTheSDKs(t *testing.T) {
	serve(sandboxtest.New(t, "gvisor", false)).eachSDK(func(s *server, sdk string) {
		s.Node(sdk, `import {Sandbox} from 'e2b'
const s = await Sandbox.create()
console.log(await s.isRunning(), await s.kill(), await s.isRunning())`).OK().Prints("true true false")
	})
}
