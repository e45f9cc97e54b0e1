package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

func TestArgumentsArriveByteForByte(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Glassroom("run", "-q", "--", "printf", "[%s]", "a!b", "c d", "", "$HOME", "\xff\n", "--help").OK().
			Prints("[a!b][c d][][$HOME][\xff\n][--help]")
	})
}
