package presets

import (
	"errors"
	"path/filepath"
	"strings"
)

func apt(b *builder) error {
	files, _ := filepath.Glob(filepath.Join(b.Etc, "apt/sources.list.d/*"))
	var addresses []string
	for _, file := range append([]string{filepath.Join(b.Etc, "apt/sources.list")}, files...) {
		switch filepath.Ext(file) {
		case ".list":
			addresses = append(addresses, aptLines(b.read(file))...)
		case ".sources":
			addresses = append(addresses, aptStanzas(b.read(file))...)
		}
	}
	found := false
	for _, address := range addresses {
		mirrors := []string{address}
		if list, ok := strings.CutPrefix(address, "mirror+file:"); ok {
			mirrors = strings.Fields(withoutComments(b.read(list)))
		}
		for _, mirror := range mirrors {
			// A source that is not HTTP, such as a disc, needs no rule.
			if _, err := b.registry(strings.ReplaceAll(mirror, "$(ARCH)", "*")); err == nil {
				found = true
			}
		}
	}
	if !found {
		return errors.New("this host has no apt sources to go by; list the image's mirror in network.allow instead")
	}
	b.setenv("DEBIAN_FRONTEND", "noninteractive")
	return nil
}

func withoutComments(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			out.WriteString(line)
		}
	}
	return out.String()
}

// aptLines reads the format "deb [options] URI suite components".
func aptLines(text string) (addresses []string) {
	for line := range strings.Lines(withoutComments(text)) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0] != "deb" && words[0] != "deb-src" {
			continue
		}
		if words = words[1:]; words[0][0] == '[' {
			_, rest, _ := strings.Cut(line, "]")
			words = strings.Fields(rest)
		}
		addresses = append(addresses, words[:min(1, len(words))]...)
	}
	return addresses
}

// aptStanzas reads the deb822 format.
func aptStanzas(text string) (addresses []string) {
	unfolded := strings.NewReplacer("\n ", " ", "\n\t", " ").Replace(withoutComments(text))
	for stanza := range strings.SplitSeq(unfolded, "\n\n") {
		fields := map[string]string{}
		for line := range strings.Lines(stanza) {
			name, value, _ := strings.Cut(line, ":")
			fields[strings.ToLower(name)] = strings.TrimSpace(value)
		}
		if !strings.EqualFold(fields["enabled"], "no") {
			addresses = append(addresses, strings.Fields(fields["uris"])...)
		}
	}
	return addresses
}
