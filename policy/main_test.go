package policy

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }
