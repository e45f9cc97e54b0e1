package credential

import "strings"

// continuation follows a secret that goes on for several lines, or stands on the line after its name.
type continuation struct {
	// until, if set, reports whether a line ends the secret, and whether it is still a part of it.
	until func(line string) (ends, isPart bool)
}

func (c *continuation) secretsIn(line string) []span {
	text := strings.TrimSpace(line)
	if c.until != nil {
		ends, isPart := c.until(line)
		if ends {
			c.until = nil
		}
		if isPart && text != "" {
			return []span{innerText(line)}
		} else if !ends {
			return nil
		}
	}
	spans := secretsIn(line)
	name, _, _ := strings.Cut(strings.NewReplacer("=", ":", `"`, "", ",", "", " ", "").Replace(text), ":")
	switch {
	case strings.Contains(line, "BEGIN ") && strings.Count(line, "PRIVATE KEY") == 1:
		c.until = func(line string) (bool, bool) { return strings.Contains(line, "END "), !strings.Contains(line, "END ") }
		return nil
	case hasPrivateKey([]byte(line)) && len(spans) == 0:
		return []span{{from: strings.Index(line, "PRIVATE KEY"), to: strings.LastIndex(line, "PRIVATE KEY")}}
	case len(spans) > 0 && strings.HasSuffix(line, `\`):
		spans[len(spans)-1].to = min(spans[len(spans)-1].to, len(line)-1)
		c.until = func(line string) (bool, bool) { return !strings.HasSuffix(line, `\`), true }
	case strings.HasPrefix(text, "<name>") && isSecretName(strings.TrimSuffix(text[len("<name>"):], "</name>")), // a header, in Maven
		strings.HasPrefix(text, `"--`) && len(spans) == 0 && isSecretName(name): // an argument, in a list
		c.until = func(string) (bool, bool) { return true, true }
	case len(spans) == 0 && strings.HasSuffix(text, ">") && !strings.Contains(text, "</") &&
		isSecretName(text[strings.LastIndexByte(text, '<')+1:len(text)-1]):
		c.until = func(line string) (bool, bool) { // the text of an XML element, unless that has others in it
			isTag := strings.HasPrefix(strings.TrimSpace(line), "<")
			return isTag || strings.Contains(line, "</"), !isTag
		}
	case len(spans) > 0 || !isSecretName(name):
	case strings.HasSuffix(text, `"""`), strings.HasSuffix(text, "'''"):
		quotes := text[len(text)-3:]
		c.until = func(line string) (bool, bool) {
			return strings.Contains(line, quotes), strings.TrimSpace(line) != quotes
		}
	case strings.ContainsAny(text[max(len(text)-2, 0):], "|>") && strings.Contains(text, ": "): // a block of YAML
		depth := indentation(line)
		c.until = func(line string) (bool, bool) {
			within := strings.TrimSpace(line) == "" || indentation(line) > depth
			return !within, within
		}
	}
	return spans
}

func indentation(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// innerText is a line without the quotes, tags and separators around it.
func innerText(line string) span {
	from, to := indentation(line), len(strings.TrimRight(line, " \t,\\\"'"))
	if strings.HasPrefix(line[from:], "<value>") {
		from += len("<value>")
	}
	if end := strings.LastIndex(line, "</"); end >= from {
		to = end
	}
	from += len(line[from:]) - len(strings.TrimLeft(line[from:], `"'`))
	return span{from: min(from, to), to: to}
}
