package daemon_test

import (
	"errors"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestItAnswersOnceStarted(t *testing.T) {
	for _, change := range []func(*policy.Policy){withUsers, func(p *policy.Policy) { p.Commands.Allow = []string{"true"} }} {
		b := start(t, change)
		b.expect(204, "GET", "/health", "")
		b.expect(204, "POST", "/init", `{"envVars":{"A":"b"}}`)
		b.expect(400, "POST", "/init", `{"envVars":{"A=":"b"}}`)
	}
}

func TestPoliciesThatCannotHoldAreRefused(t *testing.T) {
	for _, change := range []func(*policy.Policy){
		func(p *policy.Policy) { p.Guard.ScrubOutput = true },
		func(p *policy.Policy) { p.Isolation = policy.Container },
	} {
		if _, err := supervisor.Start(t.Context(), configOf(t, change)); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want unsupported", err)
		}
	}
}
