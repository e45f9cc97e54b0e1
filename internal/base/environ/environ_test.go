package environ

import (
	"slices"
	"testing"
)

func TestTheLastPairCounts(t *testing.T) {
	env := []string{"A=1", "AB=2", "EMPTY=x", "A=b=c", "EMPTY=", "A", "BARE"}
	for name, want := range map[string]string{"A": "b=c", "AB": "2", "EMPTY": ""} {
		if got, isSet := Lookup(env, name); got != want || !isSet {
			t.Errorf("%s is %q, %v; want %q", name, got, isSet, want)
		}
	}
	for _, name := range []string{"B", "BARE", "A=b"} {
		if got, isSet := Lookup(env, name); isSet {
			t.Errorf("%s is set, to %q", name, got)
		}
	}
}

func TestSetReplacesEveryPair(t *testing.T) {
	if got := Set([]string{"A=1", "AB=2", "A=3"}, "A", "4"); !slices.Equal(got, []string{"AB=2", "A=4"}) {
		t.Errorf("got %q", got)
	}
}
