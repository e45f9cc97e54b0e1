//go:build integration

package conformance

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestPythonLocksAndThreadsNeedNoNetwork(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Glassroom("run", "--level=strict", "--", "/usr/bin/python3", "-c", `
import asyncio, multiprocessing, time
with multiprocessing.Lock():
    asyncio.run(asyncio.to_thread(time.sleep, 0.2))
print("both work")`).OK().Prints("both work").Omits("blocked")
	})
}
