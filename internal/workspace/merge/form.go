package merge

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// form is how a text is stored. An editor may change it for a whole file, so it
// is merged apart from the lines.
type form struct {
	// wide is nil for every encoding in which a line feed is one byte.
	wide encoding.Encoding
	mark bool
	// end is empty if the line ends are left as they are.
	end string
}

const byteOrderMark = "\ufeff"

var wideEncodings = []encoding.Encoding{
	utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
	unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
}

// Text returns a file in an encoding whose line feed is one byte, if it is text.
func Text(data []byte) ([]byte, bool) {
	text, _, ok := narrow(data)
	return text, ok
}

// narrow takes for text what git does, and what a wide encoding gives back byte for byte.
func narrow(data []byte) (text []byte, wide encoding.Encoding, ok bool) {
	const sniffed = 8000
	if bytes.IndexByte(data[:min(len(data), sniffed)], 0) < 0 {
		return data, nil, true
	}
	for _, wide := range wideEncodings {
		text, err := wide.NewDecoder().Bytes(data)
		if err != nil || bytes.ContainsFunc(text, func(r rune) bool { return r < '\t' || r > '\r' && r < ' ' || r == 0xfffe }) ||
			!bytes.ContainsAny(text, "\r\n"+byteOrderMark) {
			continue
		}
		if back, err := wide.NewEncoder().Bytes(text); err == nil && bytes.Equal(back, data) {
			return text, wide, true
		}
	}
	return nil, nil, false
}

// lineEnd returns the one line end of a text. It is empty if there is none.
func lineEnd(text []byte) (end string, uniform bool) {
	feeds, returns, both := bytes.Count(text, []byte("\n")), bytes.Count(text, []byte("\r")), bytes.Count(text, []byte("\r\n"))
	switch {
	case feeds+returns == 0:
		return "", true
	case returns == 0:
		return "\n", true
	case feeds == 0:
		return "\r", true
	}
	return "\r\n", feeds == both && returns == both
}

// toPlain puts three versions in one form, and returns the form that their merge is to have.
func toPlain(v Versions) (plain Versions, merged form, err error) {
	texts := [3][]byte{v.Base, v.Ours, v.Theirs}
	var forms [3]form
	var uniform [3]bool
	for i, data := range texts {
		text, wide, ok := narrow(data)
		if !ok {
			return plain, merged, ErrBinary
		}
		forms[i].wide = wide
		texts[i], forms[i].mark = bytes.CutPrefix(text, []byte(byteOrderMark))
		forms[i].end, uniform[i] = lineEnd(texts[i])
	}
	merged.wide, _ = Value(forms[0].wide, forms[1].wide, forms[2].wide)
	merged.mark, _ = Value(forms[0].mark, forms[1].mark, forms[2].mark)
	if !slices.Contains(uniform[:], false) {
		for i := range texts {
			if forms[i].end == "" {
				forms[i].end = forms[0].end
			} else {
				texts[i] = bytes.ReplaceAll(texts[i], []byte(forms[i].end), []byte("\n"))
			}
		}
		merged.end, _ = Value(forms[0].end, forms[1].end, forms[2].end)
	}
	return Versions{texts[0], texts[1], texts[2]}, merged, nil
}

// mixesEncodings reports whether one side has gone to UTF-8 or from it, and a merge has the other's new lines that are not ASCII.
func mixesEncodings(v Versions, merged []byte) bool {
	notASCII := func(text []byte) bool {
		return slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf })
	}
	if utf8.Valid(v.Ours) == utf8.Valid(v.Theirs) || !notASCII(v.Base) {
		return false
	}
	converted := v.Ours
	if utf8.Valid(v.Ours) == utf8.Valid(v.Base) {
		converted = v.Theirs
	}
	has := map[string]bool{}
	for line := range bytes.Lines(converted) {
		has[string(line)] = true
	}
	for line := range bytes.Lines(merged) {
		if notASCII(line) && !has[string(line)] {
			return true
		}
	}
	return false
}

func (f form) encode(text []byte) ([]byte, error) {
	if f.end != "" {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte(f.end))
	}
	if f.mark {
		text = append([]byte(byteOrderMark), text...)
	}
	if f.wide == nil {
		return text, nil
	}
	// An encoder would put a replacement character for the bytes of another encoding.
	if !utf8.Valid(text) {
		return nil, ErrBinary
	}
	return f.wide.NewEncoder().Bytes(text)
}
