package dns

import (
	"net/netip"
	"strconv"
	"testing"
)

func TestLoadedNamesGoOnWhereTheSavedOnesStopped(t *testing.T) {
	for _, count := range []int{0, 3, 4*MaxNames + 5} { // the last goes round the pool
		var first, second Names
		for i := range count {
			first.Address(strconv.Itoa(i))
		}
		if err := second.Load(first.Save()); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{strconv.Itoa(count - 1), strconv.Itoa(max(0, count-MaxNames)), "new", "0"} {
			if got, want := second.Address(name), first.Address(name); got != want {
				t.Errorf("after %d names, %s is at %s, want %s", count, name, got, want)
			}
		}
	}
	for _, saved := range []Saved{
		{netip.MustParseAddr("10.0.0.1"), []string{"a"}}, {netip.Addr{}, []string{"a"}}, {Pool.Addr().Next(), []string{"a", "a"}},
	} {
		if new(Names).Load(saved) == nil {
			t.Errorf("loaded %v", saved)
		}
	}
}
