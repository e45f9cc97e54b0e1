package daemon

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

func FuzzReceive(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\x00\x00\x00\x16{\"start\":{\"signal\":9}}"))
	f.Add([]byte("\x00\xff\xff\xff\xff{"))
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := receive[inputEvent](bytes.NewReader(data))
		if errors.Is(err, io.EOF) != (len(data) == 0) || (err == nil) != (message != nil) {
			t.Fatalf("got %v and %v", message, err)
		}
	})
}

func TestSudoCommandLines(t *testing.T) {
	for line, want := range map[string][]string{
		"ls -u x":                     {"", "ls", "-u", "x"},
		"-nEu bob A=b -- -odd":        {"bob", "-odd"},
		"--user=bob ./a=b":            {"bob", "./a=b"},
		"--user bob -p word -i a $B;": {"bob", "/bin/sh", "-l", "-c", `"a" "$B;"`},
		"-v":                          {""},
		"":                            nil,
		"-u":                          nil,
		"-g staff ls":                 nil,
		"--background ls":             nil,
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
