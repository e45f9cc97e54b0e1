package secrets

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/aws"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

func TestMain(m *testing.M) {
	if os.Args[0] == string(helper.AWS) {
		aws.Main()
	}
	os.Exit(m.Run())
}
