package merge

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
)

func merger() *Merger { return &Merger{Folders: []string{"/nowhere", "/usr/bin"}, Theirs: "run x"} }

const (
	base   = "é1\n2\n3\n4\n5\n"
	ours   = "é ours\n2\n3\n4\n5\n"
	theirs = "é1\n2\n3\n4\ntheirs\n"
	both   = "é ours\n2\n3\n4\ntheirs\n"
)

// savers are the ways in which editors save a text.
func savers() map[string]func(string) []byte {
	ended := func(end string) func(string) []byte {
		return func(text string) []byte { return []byte(strings.ReplaceAll(text, "\n", end)) }
	}
	all := map[string]func(string) []byte{
		"lf": ended("\n"), "crlf": ended("\r\n"), "cr": ended("\r"),
		"bom": func(text string) []byte { return []byte(byteOrderMark + text) },
	}
	for i, name := range []string{"utf-32le", "utf-32be", "utf-16le", "utf-16be"} {
		all[name] = func(text string) []byte {
			data, _ := wideEncodings[i].NewEncoder().Bytes([]byte(text))
			return data
		}
		all[name+" as on Windows"] = func(text string) []byte { return all[name](byteOrderMark + string(all["crlf"](text))) }
	}
	return all
}

func TestEveryFormOfTextMerges(t *testing.T) {
	all := savers()
	all["latin-1"] = func(text string) []byte { data, _ := charmap.ISO8859_1.NewEncoder().Bytes([]byte(text)); return data }
	all["shift-jis"] = func(text string) []byte {
		data, _ := japanese.ShiftJIS.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "é", "表")))
		return data
	}
	all["mixed ends"] = func(text string) []byte { return []byte(strings.Replace(text, "3\n", "3\r\n", 1)) }
	all["no last end"] = func(text string) []byte { return []byte(strings.TrimSuffix(text, "\n")) }
	for name, save := range all {
		got, err := merger().Merge(Versions{save(base), save(ours), save(theirs)}, "")
		if err != nil || !got.Clean || !bytes.Equal(got.Content, save(both)) {
			t.Errorf("%s: %q, %v", name, got.Content, err)
		}
	}
}

func TestASideThatSavesInAnotherFormKeepsIt(t *testing.T) {
	for name, save := range savers() {
		for _, v := range []Versions{{[]byte(base), save(ours), []byte(theirs)}, {[]byte(base), []byte(ours), save(theirs)}} {
			if got, err := merger().Merge(v, ""); err != nil || !got.Clean || !bytes.Equal(got.Content, save(both)) {
				t.Errorf("%s: %q, %v", name, got.Content, err)
			}
		}
	}
}

func TestMarkersHaveTheFilesForm(t *testing.T) {
	for name, save := range savers() {
		got, err := merger().Merge(Versions{save("a\n"), save("b\n"), save("c\n")}, "")
		if err != nil || got.Clean || !bytes.Equal(got.Content, save("<<<<<<< yours\nb\n=======\nc\n>>>>>>> run x\n")) {
			t.Errorf("%s: %q, %v", name, got.Content, err)
		}
	}
}

func TestTwoEncodingsAreNotMixed(t *testing.T) {
	const latin, utf = "caf\xe9\n1\n2\n3\n", "café\n1\n2\n3\n"
	for _, c := range []struct {
		base, ours, added string
		want              error
	}{{latin, utf, "th\xe9\n", ErrEncoding}, {utf, latin, "thé\n", ErrEncoding}, {latin, utf, "tea\n", nil}} {
		if _, err := merger().Merge(Versions{[]byte(c.base), []byte(c.ours), []byte(c.base + c.added)}, ""); !errors.Is(err, c.want) {
			t.Errorf("%q gave %v", c.added, err)
		}
	}
}

func TestWhatIsNotMerged(t *testing.T) {
	text := Versions{[]byte(base), []byte(ours), []byte(theirs)}
	binary := Versions{[]byte("\x00\x01" + base), []byte("\x00\x01" + ours), []byte("\x00\x01" + theirs)}
	_, noGit := (&Merger{Folders: []string{t.TempDir()}}).Merge(text, "")
	_, driver := merger().Merge(text, "lfs")
	_, notText := merger().Merge(binary, "")
	if !errors.Is(noGit, ErrNoGit) || !errors.Is(driver, ErrDriver) || !errors.Is(notText, ErrBinary) {
		t.Errorf("got %v, %v and %v", noGit, driver, notText)
	}
}

func FuzzForm(f *testing.F) {
	for _, save := range savers() {
		f.Add(save(base))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		plain, form, err := toPlain(Versions{data, data, data})
		if err != nil {
			return
		}
		if back, err := form.encode(plain.Ours); err != nil || !bytes.Equal(back, data) {
			t.Errorf("%q came back as %q, %v", data, back, err)
		}
	})
}
