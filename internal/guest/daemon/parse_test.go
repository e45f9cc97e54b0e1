package daemon

import (
	"slices"
	"strings"
	"testing"
)

func TestSudoCommandLines(t *testing.T) {
	for line, want := range map[string][]string{
		"ls -u x":                       {"", "ls", "-u", "x"},
		"-nEu bob A=b -- -odd":          {"bob", "-odd"},
		"--user=bob ./a=b":              {"bob", "./a=b"},
		"--user bob -p word -i a $B;":   {"bob", "/bin/sh", "-l", "-c", `"a" "$B;"`},
		"A=b -ubob --preserve-env=A ls": {"bob", "ls"},
		"-- A=b":                        {"", "A=b"},
		"A=b":                           nil,
		"-v":                            {""},
		"":                              nil,
		"-u":                            nil,
		"-g staff ls":                   nil,
		"--background ls":               nil,
	} {
		var got []string
		if call, err := parseSudo(strings.Fields(line)); err == nil {
			got = append([]string{call.user}, call.argv(&account{}, "")...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("sudo %s: got %q, want %q", line, got, want)
		}
	}
}
