//go:build integration

package e2e

import "testing"

func TestVerifyFailsWithALimitOff(t *testing.T) { verifyDetects(t, limitFaults) }
