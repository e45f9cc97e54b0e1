package secrets

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

func TestMain(m *testing.M) {
	if os.Args[0] == string(helper.Cloud) {
		cloud.Main()
	}
	os.Exit(m.Run())
}
