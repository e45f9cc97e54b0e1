package secrets

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestValuesAreConcealedOrRefused(t *testing.T) {
	env := Environ{"LONGER=" + realValue + "-and-more", "SHORT=hunter2", "WORD=test"}
	b := mustOpen(t, configFor(t, env, nil, "A=env:REAL", "B=env:LONGER", "C=env:SHORT", "D=env:WORD"))
	for text, want := range map[string]string{
		"npm test":                           "npm test",
		"plain":                              "plain",
		"Bearer " + realValue:                "Bearer " + b.inside("A"),
		realValue + "-and-more," + realValue: b.inside("B") + "," + b.inside("A"),
	} {
		if got, err := b.Conceal(text); got != want || err != nil {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
	for text, name := range map[string]string{hex.EncodeToString([]byte(realValue)): "A", "-p hunter2": "C"} {
		if got, err := b.Conceal(text); got != "" || err == nil || !strings.Contains(err.Error(), "the secret "+name) {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}
